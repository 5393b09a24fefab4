package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"culvert/internal/clock"
	"culvert/internal/kafka/api"
	"culvert/internal/kafka/serial"
	"culvert/internal/kafka/wire"
)

// This file closes a connection without costing its client an answer or a record.

const (
	// lastRequests is how long a drain waits for a pause in a client's requests.
	// Those that arrive later are dropped unread, so the client can repeat them.
	lastRequests = 2 * time.Second
	// lastPause is the throttle that asks a busy producer for that pause.
	lastPause = 500 * time.Millisecond
	// longestFarewell bounds how long writes without acks are still taken after
	// the client has been told to go. A pause of farewell ends that sooner.
	longestFarewell = 30 * time.Second
)

// phase is how far a connection is on its way out.
type phase uint8

const (
	serving    phase = iota
	lastCall         // It takes requests until it is idle, or its time is up.
	answering        // It takes only writes without acks, and gives the answers that it owes.
	flushing         // It owes nothing, and waits until the client has taken that.
	halfClosed       // The client has been told, and may have writes without acks under way.
)

// departure is the reason and the times of a connection's way out.
type departure struct {
	task  *serial.Task
	cause error
	until clock.Instant // The phases lastCall and halfClosed end then.
}

// leave closes the client at the first moment when it is owed no answer. It
// takes further requests for no longer than patience.
func (s *session) leave(cause error, patience time.Duration) {
	if s.phase == serving {
		s.phase, s.departure = lastCall, &departure{s.lock.NewTask(serial.Watching, s.depart), cause, s.lock.Now().Add(patience)}
		s.departure.task.RunSoon()
	}
}

// depart takes the connection from one phase to the next.
func (s *session) depart() {
	d, now := s.departure, s.lock.Now()
	s.hurryPolls(0)
	if s.phase == lastCall && (s.answers.idle() && !s.handling || !now.Before(d.until)) {
		s.phase = answering
	}
	switch {
	case s.phase == answering && s.answers.noneDue() && !s.handling:
		s.phase = flushing
		s.engine.Dismiss()
		s.life.helpers.Go(s.halfClose)
	case s.phase == halfClosed && (s.handling || !s.hasRoom()):
		d.until = now.Add(farewell) // The pause is ours.
		d.task.RunAt(d.until)
	case s.phase == halfClosed && !now.Before(d.until):
		s.cancel(d.cause)
	case s.phase == halfClosed, s.phase == lastCall:
		d.task.RunAt(d.until)
	}
}

func (s *session) halfClose() {
	_ = s.writer.WaitBelow(0)
	s.lock.Do(func() {
		s.phase, s.departure.until = halfClosed, s.lock.Now().Add(farewell)
		s.departure.task.RunAt(s.departure.until)
	})
	s.conn.HalfClose(s.ctx.Done(), longestFarewell)
	s.cancel(s.departure.cause)
}

// askForPause throttles a producer without sequence numbers whose connection is
// on its way out. Java repeats the batches that a close cuts off in reverse order.
func (s *session) askForPause(r *api.Request) {
	isPlain := func(item api.Item) bool { return item.Effect == api.PlainBatch }
	if s.phase != serving && r.Plan != nil && slices.ContainsFunc(r.Plan.Outline().Items, isPlain) {
		r.Throttle = max(r.Throttle, lastPause)
	}
}

// isTooLate reports whether a request is dropped because the connection is on
// its way out. One without an answer never is, since its client would not know
// to repeat it.
func (s *session) isTooLate(r *api.Request) bool {
	unanswered := r.Descriptor.Unanswered
	return s.stopped || s.phase >= answering && (unanswered == nil || !unanswered(r.Body))
}

// signalFailure hangs up on a client whose write without acks has failed. That
// is what a broker does, and the only way to make it refresh its metadata.
func (s *session) signalFailure(r *api.Request) {
	if r.Code != 0 {
		s.hangUp(wire.ErrorName(r.Code))
	}
}

func (s *session) hangUp(why string) {
	if s.phase == serving {
		s.leave(fmt.Errorf("%w: %s", errUnacknowledged, why), 0)
	}
}

var errUnacknowledged = errors.New("a write with acks=0 could not be stored, and a close is the only way to say so")

// drain has the connection leave when its client's turn has come.
func (s *session) drain() {
	var client api.ClientKey
	s.lock.Do(func() { client = s.client.Key() })
	select {
	case <-time.After(s.proxy.drainTurns.take(client, s.conn.DrainTimeout/4)):
		s.lock.Do(func() { s.leave(context.Canceled, lastRequests) })
	case <-s.ctx.Done():
	}
}

// drainGap is the time that a client gets to replace one connection before it
// loses the next. One that has none left starts afresh, and a consumer then
// gives up its partitions.
const drainGap = 500 * time.Millisecond

// drainTurns spaces the closes of each client's connections.
type drainTurns struct {
	mu   sync.Mutex
	next map[api.ClientKey]clock.Instant
}

// take returns how long a connection waits for its turn, which is at most longest.
func (d *drainTurns) take(client api.ClientKey, longest time.Duration) time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	wait := max(clock.Until(d.next[client]), 0)
	if wait > longest {
		return 0 // So many are no single client, and the listener spreads those.
	}
	if d.next == nil {
		d.next = map[api.ClientKey]clock.Instant{}
	}
	d.next[client] = clock.Now().Add(wait + drainGap)
	return wait
}
