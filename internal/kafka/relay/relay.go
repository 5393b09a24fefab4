// Package relay carries the requests of a pinned client: one whose login cannot
// be replayed, so that the connection on which it logged in is its only lane.
//
// Each request goes there whole, and the broker's answer comes back as it is,
// but for addresses. Nothing is split, routed or sent again. The client follows
// leaders itself, and is closed when the lane ends, as it would be directly.
//
// Everything here runs under the client's serial.Lock.
package relay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"culvert/internal/clock"
	"culvert/internal/kafka/api"
	"culvert/internal/kafka/auth"
	"culvert/internal/kafka/route"
	"culvert/internal/kafka/serial"
	"culvert/internal/kafka/share"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/upstream"
	"culvert/internal/kafka/wire"
	"culvert/internal/memory"
	"culvert/internal/observe"
)

const (
	// lastResort is how long a broker may be silent beyond a request's own time.
	// Clients give up well before that.
	lastResort = 5 * time.Minute
	// lastDelivery is how long the requests of a client that has left are waited for.
	lastDelivery = 30 * time.Second
)

// Options configures a Relay.
type Options struct {
	// Rack, if set, takes the place of the client's own in a Fetch.
	Rack string
	// Responses pays for answers, and Quota returns the bytes a second that the client may read.
	Responses *memory.Ledger
	Quota     func() int
	// Close closes the client at once.
	Close func(error)
	// Unplaced is called for a request that is refused because it is for one
	// broker, and the client has not said which.
	Unplaced func(*api.Request)
}

// Relay is the api.Sender of all that a pinned client asks of brokers.
type Relay struct {
	route.Config
	options Options
	lane    *upstream.Lane
	lost    error // It is nil until the lane has ended.
	flights []*flight

	// keepUntil is when pings must stop, since the broker closes the connection
	// over any request behind the session's end. It is zero if there is none.
	keepUntil clock.Instant
	renewing  bool          // The client is logging in again, and nothing may come between.
	leftAt    clock.Instant // The client disconnected then.
	watcher   *serial.Task

	lastTopic    wire.Topic
	shares       share.Roll
	sharesMemory memory.Hold
}

// New returns a Relay whose first call must be Adopt.
func New(config route.Config, options Options) *Relay {
	r := &Relay{Config: config, options: options}
	r.watcher = config.Lock.NewTask(serial.Watching, r.watch)
	return r
}

// Adopt takes the connection on which the client has logged in. Only a renewal
// may be started until Checked reports true.
func (r *Relay) Adopt(witness auth.Witness) {
	r.lane = r.Pool.Adopt(witness.Broker, witness.Conn, r.lose)
	r.noteSession(witness.Began, witness.Lifetime)
	r.watcher.RunSoon()
}

// Checked reports whether it is known if the broker accepts the client and
// belongs to the cluster. Err then tells.
func (r *Relay) Checked() bool { return !r.lane.Opening() }

// Err returns why the lane has ended, or nil.
func (r *Relay) Err() error { return r.lost }

// Broker returns the id of the lane's broker, which may be a seed's.
func (r *Relay) Broker() int32 { return r.lane.Broker() }

// Awaited is Broker, and reports whether a request waits for it.
func (r *Relay) Awaited() (broker int32, waits bool) { return r.Broker(), len(r.flights) > 0 }

func (r *Relay) lose(cause error) {
	r.lost = r.explain(cause)
	r.options.Close(r.lost)
}

// explain does not wrap the cause, or the broker's close would pass for the client's.
func (r *Relay) explain(cause error) error {
	if !r.leftAt.IsZero() {
		return context.Canceled
	}
	return errors.New("its login is good for one connection to a broker, which has ended: " + cause.Error())
}

// noteSession takes the answer to a message of a login. Only the last has a lifetime.
func (r *Relay) noteSession(began clock.Instant, lifetime time.Duration) {
	if lifetime > 0 {
		r.keepUntil, r.renewing = began.Add(lifetime/10*8), false
		r.watcher.RunSoon()
	}
}

// watch keeps the lane from going idle, and ends it once the client has left.
func (r *Relay) watch() {
	switch now := r.Lock.Now(); {
	case r.lost != nil:
	case !r.leftAt.IsZero():
		if end := r.leftAt.Add(lastDelivery); now.Before(end) && slices.ContainsFunc(r.flights, (*flight).matters) {
			r.watcher.RunAt(end)
		} else {
			r.lane.Retire()
		}
	case !r.renewing && (r.keepUntil.IsZero() || now.Before(r.keepUntil)):
		r.watcher.RunAt(r.lane.KeepAlive(lastResort))
	}
}

// ClientLeft tells that the client has disconnected. What it sent is still
// delivered, but no poll is waited for.
func (r *Relay) ClientLeft() {
	r.leftAt = r.Lock.Now()
	r.watcher.RunSoon()
}

// Close ends the lane, and waits until all requests are done.
func (r *Relay) Close() {
	r.sharesMemory.Release()
	r.lane.Retire()
	r.Lock.Wait(func() bool { return r.lost != nil })
}

// Start sends a request on.
func (r *Relay) Start(request *api.Request) error {
	if r.lost != nil {
		return r.lost
	}
	if r.renewing && request.Descriptor.Service != api.Login {
		// No answer gave a lifetime, so the new session has no end.
		r.keepUntil, r.renewing = 0, false
		r.watcher.RunSoon()
	}
	f := &flight{relay: r, request: request, sent: r.Lock.Now()}
	f.API, f.Handler = request.API, f
	var err error
	switch service := request.Descriptor.Service; {
	case service == api.Routed:
		f.packPlan()
	case service != api.Login && r.isUnplaced():
		r.options.Unplaced(request)
		err = errors.New("the client has not said which broker it means")
	case service == api.Fetching:
		err = f.packFetch()
	case service == api.Sharing:
		err = f.packShared()
	default:
		f.packDecoded()
	}
	if f.Message == nil {
		return err
	}
	f.Limit += f.Wait + lastResort
	request.Broker, r.flights = max(r.Broker(), observe.NoBroker), append(r.flights, f)
	r.lane.Send(&f.Request)
	return nil
}

// isUnplaced reports whether the client may take the connection for another
// broker's. That one's answers would then mislead it, or send it round in circles.
func (r *Relay) isUnplaced() bool { return r.Client.View.Meant() == topology.NoBroker }

// flight is one request at the broker.
type flight struct {
	upstream.Request
	relay   *Relay
	request *api.Request
	sent    clock.Instant
	// take keeps the answer for the client, and returns its first error code.
	take func(wire.Body) (code int16, throttle time.Duration, err error)
}

// matters reports whether the request means anything once its client has left.
func (f *flight) matters() bool { return f.Wait == 0 || f.request.Descriptor.Route == api.Controller }

// Answered implements upstream.Handler.
func (f *flight) Answered(body wire.Body) (time.Duration, error) {
	code, throttle, err := f.take(body)
	if err != nil {
		return 0, fmt.Errorf("%v: %w", f.API, err)
	}
	f.land(code)
	return throttle, nil
}

// Lost implements upstream.Handler. A broker would not answer either.
func (f *flight) Lost(loss upstream.Loss) {
	f.request.Unanswerable = f.relay.explain(loss.Err)
	f.land(kerr.NetworkException.Code)
}

func (f *flight) land(code int16) {
	r := f.relay
	r.flights = slices.DeleteFunc(r.flights, func(other *flight) bool { return other == f })
	r.Observer.Part(observe.Request{API: f.API.Name(), Version: f.API.Version, Broker: f.request.Broker, Duration: r.Lock.Now().Sub(f.sent), Code: code})
	if !r.leftAt.IsZero() {
		r.watcher.RunSoon()
	}
	f.request.Done(code)
}
