// Package share serves one client's ShareFetch and ShareAcknowledge (KIP-932).
//
// A share session belongs to one broker, so the client's session ends here, and
// behind it stands one with each leader. To fetch is to acquire: records that
// waited in Culvert would use up their lock, and dropped ones a delivery
// attempt. So nothing is parked. A ShareFetch is a series of rounds, each of
// which asks every leader with a short wait and waits for them all, and whatever
// a round acquires goes to the client as it ends.
//
// Everything here runs under the client's serial.Lock.
package share

import (
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"culvert/internal/buffer"
	"culvert/internal/kafka/api"
	"culvert/internal/kafka/route"
	"culvert/internal/kafka/serial"
	"culvert/internal/kafka/upstream"
	"culvert/internal/kafka/wire"
)

const (
	// The epochs that open and close a session.
	opening, closing = 0, -1

	// maxSessions bounds those of one connection. Clients use one.
	maxSessions = 16
	// maxMemberBytes is the brokers' own limit.
	maxMemberBytes = 36
)

func nextEpoch(epoch int32) int32 { return epoch%math.MaxInt32 + 1 }

// Server serves the share requests of one client, one at a time.
type Server struct {
	pool   *upstream.Pool
	engine *route.Engine
	env    *api.Env

	sessions map[member]*session
	call     *call // nil between requests
	stepper  *serial.Task
}

// New returns a Server without sessions.
func New(pool *upstream.Pool, engine *route.Engine, env *api.Env) *Server {
	s := &Server{pool: pool, engine: engine, env: env, sessions: map[member]*session{}}
	s.stepper = pool.Lock.NewTask(s.step)
	return s
}

func (s *Server) now() time.Time { return s.pool.Lock.Now() }

// Serve starts on a request. Once the answer has been appended to response, done
// gets its first error code. The previous request must be done.
func (s *Server) Serve(body wire.Body, response *buffer.Message, done func(code int16)) error {
	decoded, err := body.DecodeRequest()
	if err != nil {
		return err
	}
	c := &call{request: read(decoded), answer: answer{api: body.API}, response: response, done: done}
	if len(c.named) > wire.MaxPartitions {
		return fmt.Errorf("more than %d partitions", wire.MaxPartitions)
	}
	s.call, c.deadline = c, s.now().Add(c.wait)
	s.stepper.Soon()
	if c.session, c.code = s.enter(&c.request); c.code != 0 {
		c.fetch = nil
		return nil
	}
	if c.fetch != nil {
		c.session.update(c.named, c.forgotten)
	}
	if len(c.session.wanted) > wire.MaxPartitions {
		c.fetch, c.code = nil, kerr.InvalidRequest.Code
		delete(s.sessions, c.member)
		return nil
	}
	s.acknowledge(c)
	return nil
}

// enter finds or opens a request's session and advances its epoch, or returns
// the code with which a broker would refuse.
func (s *Server) enter(r *request) (*session, int16) {
	found := s.sessions[r.member]
	switch {
	case r.group == "" || r.id == "" || len(r.id) > maxMemberBytes, r.epoch == opening && r.fetch != nil && len(r.acks) > 0:
		return nil, kerr.InvalidRequest.Code
	case r.epoch == opening && r.fetch == nil:
		return nil, kerr.InvalidShareSessionEpoch.Code
	case r.epoch == opening && found == nil && len(s.sessions) >= maxSessions:
		return nil, kerr.ShareSessionLimitReached.Code
	case r.epoch == opening && found == nil:
		found = newSession(r.member, s.env.View.Several(), s.now())
		s.sessions[r.member] = found
	case r.epoch == opening:
		clear(found.wanted) // the member keeps its records, as it does on a broker
	case found == nil:
		return nil, kerr.ShareSessionNotFound.Code
	case r.epoch == closing:
		delete(s.sessions, r.member)
	case r.epoch != found.epoch:
		return nil, kerr.InvalidShareSessionEpoch.Code
	}
	found.epoch = nextEpoch(r.epoch)
	return found, 0
}

// Hurry ends the wait of the current request with the round that is under way.
func (s *Server) Hurry() {
	if s.call != nil {
		s.call.deadline, s.call.hurried = s.now(), true
		s.stepper.Soon()
	}
}

// call is the request in progress.
type call struct {
	request
	answer
	session  *session
	response *buffer.Message
	done     func(code int16)

	deadline  time.Time
	hurried   bool
	flying    int       // requests at brokers
	nextRound time.Time // zero before the first
}

// step starts the next round, or answers the client if it is time.
func (s *Server) step() {
	c := s.call
	if c == nil {
		return
	}
	if c.fetch != nil && c.nextRound.IsZero() && !c.hurried {
		// The first round follows the acknowledgements without waiting for them.
		// It waits for new routes, so that no partition is passed over at first.
		if !s.locate(c) {
			return
		}
		s.startRound(c)
	}
	switch {
	case c.flying > 0:
	case c.fetch == nil || c.useful || c.refusal != 0 || s.stepper.Reached(c.deadline):
		s.finish(c)
	case s.stepper.Reached(c.nextRound):
		s.locate(c)
		s.startRound(c)
		s.stepper.Soon()
	}
}

func (s *Server) finish(c *call) {
	var lockMillis int32
	if c.session != nil {
		lockMillis = c.session.lockMillis
	}
	resp, code := c.encode(lockMillis)
	api.Scrub(s.env, resp)
	c.response.B = resp.AppendTo(c.response.B)
	s.call = nil
	c.done(code)
}

// Close answers the current request with what it has. The end of the lanes ends
// the sessions at the brokers, which then release the member's records.
func (s *Server) Close() {
	if s.call != nil {
		s.finish(s.call)
	}
}
