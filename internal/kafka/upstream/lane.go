package upstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"culvert/internal/buffer"
	"culvert/internal/clock"
	"culvert/internal/ending"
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
	// silence, counted from the request's turn, after which the lane is given
	// up. Zero means no limit.
	Wait, Limit time.Duration
	// Need may change while the request is in flight.
	Need    Need
	Handler Handler

	correlation int32
	sent        clock.Instant
	end         int64 // The writer has written so many bytes once the frame has left.
}

// Need says how much a request's answer matters. A lane is given up early only
// if all requests in flight on it agree.
type Need uint8

// From the greatest need to the least.
const (
	Needed     Need = iota // The answer is awaited for as long as the lane lives.
	Expendable             // The lane may be given up once it is Stuck.
	Abandoned              // Nobody waits for the answer, so any long silence ends the lane.
)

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
	// Silence tells that Culvert stopped waiting, and the broker did not end the lane.
	Silence bool
	Err     error
}

var (
	errRetired = errors.New("lane retired")
	errSilent  = errors.New("the connection went silent")
	errDropped = errors.New("an idle connection was dropped without a close")
)

type laneState uint8

const (
	dialling laneState = iota // It connects, and asks for the broker's versions.
	checking                  // It logs in, and checks the broker's cluster.
	open                      // Requests may leave.
	renewing                  // It logs in again, with nothing in flight.
	closed
)

// Lane is one connection to one broker. Requests leave in the order of Send.
type Lane struct {
	pool    *Pool
	broker  *topology.Broker // This is as it was at the dial. The lane ends if it moves.
	purpose Purpose
	// life ends when the lane is asked to end, with the reason as its cause.
	life                ending.Signal
	onBrokerGone, onEnd ending.Watch
	ended               func(error) // It is nil unless the lane was adopted.

	state       laneState
	conn        *wire.Conn // It is nil while the lane is opening.
	held        []*Request // These have not been given to the writer yet.
	flying      []*Request
	correlation int32
	spare       bool // The lane was inherited, and no request has been written on it.

	heard           clock.Instant // The last answer came then, or the dial began.
	muted           clock.Instant // The broker throttles us until then.
	renewAt, expiry clock.Instant // They are zero if the login lasts.
	progress        progress
}

func newLane(p *Pool, broker *topology.Broker, purpose Purpose) *Lane {
	l := &Lane{pool: p, broker: broker, purpose: purpose, heard: p.now()}
	l.progress.at = l.heard
	l.onBrokerGone.Start(broker.Alive, func() { l.cancel(broker.Alive.Cause()) })
	return l
}

// Broker returns the id of the lane's broker.
func (l *Lane) Broker() int32 { return l.broker.ID }

// Opening reports whether the lane has neither opened nor closed yet.
func (l *Lane) Opening() bool { return l.state < open }

// Load returns the requests that have no outcome yet.
func (l *Lane) Load() int { return len(l.held) + len(l.flying) }

// ShortOfMemory reports whether answers are late because the client has no room for them.
func (l *Lane) ShortOfMemory() bool { return l.pool.config.Responses.Exhausted() }

// MutedUntil returns when the broker's last throttle ends.
func (l *Lane) MutedUntil() clock.Instant { return l.muted }

func (l *Lane) isOpen() bool { return l.state == open && !l.life.Ended() }

// Ready reports whether a request would leave at once and not queue behind
// something slow.
func (l *Lane) Ready(repeatable bool) bool {
	if !l.isOpen() || len(l.held) > 0 || !repeatable && l.quiet() {
		return false
	}
	return len(l.flying) == 0 || l.pool.now().Sub(l.flying[0].sent) < RaceAfter && !l.isParked()
}

// Send writes a request, or holds it until it may leave.
func (l *Lane) Send(r *Request) {
	l.held = append(l.held, r)
	l.sendHeld()
}

// action is what must happen next for a held request to leave.
type action uint8

const (
	wait action = iota
	write
	ping
	retire
	closeClient
)

func (l *Lane) next(r *Request) action {
	switch idle := len(l.flying) == 0; {
	case !l.isOpen():
		return wait
	case !l.supports(r.API):
		return closeClient
	case l.renewalDue() && !idle:
		return wait
	case l.renewalDue() && l.pool.now().Before(l.expiry):
		return ping // The reader renews the login after an answer that leaves nothing in flight.
	case l.renewalDue():
		return retire
	case l.quiet() && idle:
		return ping
	case l.quiet() && !r.Repeatable:
		return wait
	}
	return write
}

// sendHeld writes the held requests that may leave now.
func (l *Lane) sendHeld() {
	written := 0
	for blocked := false; !blocked && written < len(l.held); {
		switch r := l.held[written]; l.next(r) {
		case write:
			l.write(r)
			written, l.spare = written+1, false
		case ping:
			l.ping()
		case retire:
			l.Retire()
		case closeClient:
			err := fmt.Errorf("broker %s does not support %v", l.broker.Name(), r.API)
			l.pool.config.Client.Close(err)
			l.cancel(err)
		case wait:
			blocked = true
		}
	}
	l.held = slices.Delete(l.held, 0, written)
}

func (l *Lane) supports(api wire.API) bool {
	oldest, newest, ok := wire.Range(l.conn.Versions, api.Key)
	return ok && oldest <= api.Version && api.Version <= newest
}

func (l *Lane) renewalDue() bool { return !l.renewAt.IsZero() && !l.pool.now().Before(l.renewAt) }

func (l *Lane) write(r *Request) {
	l.correlation++
	r.correlation, r.sent = l.correlation, l.pool.now()
	wire.SealRequest(r.Message, r.correlation)
	r.end, r.Message = l.pool.config.Lock.Send(l.conn.Writer, r.Message), nil
	l.flying = append(l.flying, r)
	if len(l.flying) == 1 {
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
	l.broker.Heard(l.pool.now())
	throttle, err := r.Handler.Answered(body)
	if err != nil {
		return err
	}
	l.heard, l.flying = l.pool.now(), slices.Delete(l.flying, 0, 1)
	if throttle > 0 {
		l.muted = l.heard.Add(min(throttle, maxThrottle))
	}
	if len(l.flying) > 0 {
		l.takeTurn()
	} else if l.purpose <= Spare {
		l.pool.config.Client.LanesChanged()
	}
	return nil
}

// cancel asks the lane to end. Any goroutine may call it.
func (l *Lane) cancel(cause error) { l.life.End(cause) }

// withTimeout returns a context for one step of opening the lane.
func (l *Lane) withTimeout(timeout time.Duration) (context.Context, context.CancelFunc) {
	return l.life.WithTimeout(timeout, wire.NoAnswer(timeout))
}

// Retire asks the lane to end. Its requests are reported as lost in a later step.
func (l *Lane) Retire() { l.cancel(errRetired) }
