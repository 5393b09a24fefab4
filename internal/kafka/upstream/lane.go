package upstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"culvert/internal/buffer"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/wire"
)

// Request is one frame for a broker. The lane owns it from Send until it calls
// the Handler, which it does exactly once and never from within Send.
type Request struct {
	API wire.API
	// Message was started by wire.NewRequest.
	Message *buffer.Message
	// Repeatable requests may risk meeting the broker's idle close.
	Repeatable bool
	// Wait is how long the broker may rightly hold the request. Limit is the
	// silence, counted from the request's turn, after which the lane is given up.
	Wait, Limit time.Duration
	Handler     Handler

	correlation int32
	sent        time.Time
	end         int64 // what the writer has written once the frame has left
}

// Handler learns what became of a Request.
type Handler interface {
	// Answered gets the response, whose frame it must retain to keep. It returns
	// the throttle in it. An error ends the lane, and Lost follows.
	Answered(body wire.Body) (throttle time.Duration, err error)
	Lost(Loss)
}

// Loss is the facts about a request that got no answer.
type Loss struct {
	// Sent is false if the frame did not leave whole, so that it cannot have had
	// an effect. Otherwise its outcome is unknown.
	Sent bool
	// Stalled tells that a request, not a ping, met silence.
	Stalled bool
	Err     error
}

var (
	errRetired = errors.New("lane retired")
	errSilent  = errors.New("the connection went silent")
	errDropped = errors.New("an idle connection was dropped without a close")
)

// Lane is one connection to one broker. Requests leave in the order of Send.
type Lane struct {
	pool    *Pool
	broker  *topology.Broker // as it was at the dial; the lane ends if it changes
	purpose Purpose
	ctx     context.Context
	end     context.CancelCauseFunc

	conn        *wire.Conn // nil until the first login is done
	open        bool       // false again during a renewal of the login
	held        []*Request // not yet given to the writer
	flying      []*Request
	correlation int32

	heard           time.Time // the last answer, or the start of the dial
	muted           time.Time // until when the broker throttles us
	renewAt, expiry time.Time // of the login; zero if it lasts
	progress        progress
}

func newLane(p *Pool, broker *topology.Broker, purpose Purpose) *Lane {
	l := &Lane{pool: p, broker: broker, purpose: purpose, heard: p.Lock.Now()}
	l.ctx, l.end = context.WithCancelCause(broker.Alive)
	return l
}

// Broker returns the id of the lane's broker.
func (l *Lane) Broker() int32 { return l.broker.ID }

// Load returns the requests that have no outcome yet.
func (l *Lane) Load() int { return len(l.held) + len(l.flying) }

// MutedUntil returns when the broker's last throttle ends.
func (l *Lane) MutedUntil() time.Time { return l.muted }

// Ready reports whether a request would leave at once and not queue behind
// something slow.
func (l *Lane) Ready(repeatable bool) bool {
	if !l.open || len(l.held) > 0 || l.ctx.Err() != nil || !repeatable && l.quiet() {
		return false
	}
	return len(l.flying) == 0 || l.pool.Lock.Now().Sub(l.flying[0].sent) < RaceAfter &&
		!slices.ContainsFunc(l.flying, func(r *Request) bool { return r.Wait > 0 })
}

// Send queues a request.
func (l *Lane) Send(r *Request) {
	l.held = append(l.held, r)
	l.release()
}

// release writes the held requests that may leave now.
func (l *Lane) release() {
	n := 0
	for n < len(l.held) && l.mayLeave(l.held[n]) {
		l.write(l.held[n])
		n++
	}
	l.held = slices.Delete(l.held, 0, n)
}

func (l *Lane) mayLeave(r *Request) bool {
	if !l.open || l.ctx.Err() != nil {
		return false
	}
	if oldest, newest, ok := wire.Range(l.conn.Versions, r.API.Key); !ok || r.API.Version < oldest || r.API.Version > newest {
		err := fmt.Errorf("broker %s does not support %v", l.broker.Name(), r.API)
		l.pool.Fatal(err)
		l.end(err)
		return false
	}
	if l.renewalDue() {
		// The reader renews after the next answer that leaves nothing in flight.
		if len(l.flying) == 0 && l.pool.Lock.Now().Before(l.expiry) {
			l.ping()
		} else if len(l.flying) == 0 {
			l.Retire()
		}
		return false
	}
	l.Warm()
	return r.Repeatable || !l.quiet()
}

func (l *Lane) renewalDue() bool { return !l.renewAt.IsZero() && !l.pool.Lock.Now().Before(l.renewAt) }

func (l *Lane) write(r *Request) {
	l.correlation++
	r.correlation, r.sent = l.correlation, l.pool.Lock.Now()
	wire.SealRequest(r.Message, r.correlation)
	r.end, r.Message = l.pool.Lock.Send(l.conn.Writer, r.Message), nil
	if l.flying = append(l.flying, r); len(l.flying) == 1 {
		l.takeTurn()
	}
}

// receive hands a response to the oldest request in flight.
func (l *Lane) receive(frame *buffer.Frame) error {
	defer frame.Release()
	if len(l.flying) == 0 {
		return errors.New("the broker sent a response that nobody asked for")
	}
	r := l.flying[0]
	body, err := wire.ReadResponse(frame, r.API, r.correlation)
	if err != nil {
		return err
	}
	l.broker.Heard(l.pool.Lock.Now())
	throttle, err := r.Handler.Answered(body)
	if err != nil {
		return err
	}
	if l.heard = l.pool.Lock.Now(); throttle > 0 {
		l.muted = l.heard.Add(min(throttle, maxThrottle))
	}
	if l.flying = slices.Delete(l.flying, 0, 1); len(l.flying) > 0 {
		l.takeTurn()
	} else if l.purpose <= Spare {
		l.pool.Changed()
	}
	return nil
}

// Retire closes the lane. Its requests are reported as lost in a later step.
func (l *Lane) Retire() { l.end(errRetired) }
