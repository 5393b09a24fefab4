package kafka

import (
	"time"

	"culvert/internal/buffer"
	"culvert/internal/kafka/api"
	"culvert/internal/kafka/wire"
	"culvert/internal/rule"
)

// This file holds a connection to the listener's rules for clients. A rate of
// bytes works as a broker's quota does (KIP-219): the answer says how long the
// client must pause, and no request is taken for that long.

// identify shows the client to the rules when it first asks for something, and
// again after a change to its names or to the rules.
func (s *session) identify(r *api.Request) (err error) {
	principal, clientID, service := s.client.Principal, s.client.ClientID, r.Descriptor.Service
	if service != api.Greeting && service != api.Login && s.conn.Pass.Outdated(principal, clientID) {
		s.waitForBrokers(func() { err = s.conn.Pass.Identify(s.ctx, principal, clientID) })
	}
	return err
}

// awaitThrottle holds a request back until the connection's throttle is over, or
// the connection is told to end.
func (s *session) awaitThrottle() {
	pause := s.mutedUntil.Sub(s.lock.Now())
	if s.mutedUntil.IsZero() || pause <= 0 {
		return
	}
	s.hurryPolls(0)
	s.pause(pause, s.conn.Drain.Done())
}

// meterRequest counts a Produce. The pause begins at once, since more may be in the pipeline.
func (s *session) meterRequest(r *api.Request) {
	if r.Descriptor.Batches != nil {
		r.Throttle = max(r.Throttle, s.conn.Pass.Charge(rule.In, r.Frame.Len()))
	}
	s.mute(r.Throttle)
}

// throttleAnswer counts an answer with records, and writes the request's throttle into it.
func (s *session) throttleAnswer(r *api.Request, m *buffer.Message) {
	switch r.Descriptor.Service {
	case api.Fetching, api.Sharing:
		r.Throttle = max(r.Throttle, s.conn.Pass.Charge(rule.Out, m.Len()))
		if r.Throttle > 0 {
			s.mute(r.Throttle)
			wire.RaiseLeadingThrottle(m, r.API, r.Throttle)
		}
	default:
	}
}

// throttleResponse gives an answer that is still to be encoded the request's throttle.
func throttleResponse(r *api.Request) {
	type throttled interface {
		Throttle() (millis int32, afterAnswer bool)
		SetThrottle(millis int32)
	}
	if response, ok := r.Response.(throttled); r.Throttle > 0 && ok {
		brokers, _ := response.Throttle()
		response.SetThrottle(max(brokers, wire.InMillis(r.Throttle)))
	}
}

func (s *session) mute(pause time.Duration) {
	if pause > 0 {
		s.mutedUntil = max(s.mutedUntil, s.lock.Now().Add(pause))
	}
}
