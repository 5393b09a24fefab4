package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"culvert/internal/buffer"
	"culvert/internal/kafka/api"
	"culvert/internal/kafka/fetch"
	"culvert/internal/kafka/share"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/wire"
	"culvert/internal/observe"
)

const (
	// clusterWait is how long a new client waits for any broker to answer.
	clusterWait = 30 * time.Second
	// fetchBehindFetch is how long a Fetch may hold up another. Meanwhile nothing
	// is read, so a client that has left would go unnoticed.
	fetchBehindFetch = 5 * time.Second
)

var errNoCluster = errors.New("no broker answers; check --brokers, or run culvert doctor")

// badInput is a request that no broker would take either.
type badInput struct{ error }

// handle takes one request through its first stages. Package route has learn and
// present, and answerDue has merge, report and write. An error closes the
// connection. Only admit, filter and a login may wait, and nothing is read meanwhile.
func (s *session) handle(frame *buffer.Frame) error {
	r, err := s.read(frame)
	if err != nil || s.isTooLate(r) || s.silence != nil {
		return err
	}
	err = s.admit(r)
	if err != nil {
		r.Release()
		return err
	}
	goesOn, err := s.filter(r)
	if !goesOn {
		r.Release()
		return err
	}
	s.meterRequest(r)
	err = plan(r)
	if err == nil {
		err = s.senderOf(r).Start(r)
	}
	if err == nil && !r.WantsAnswer() {
		s.watchToken()
	}
	s.enqueue(r, err)
	if err != nil && r.Descriptor.Service != api.Login {
		return badInput{fmt.Errorf("%v: %w", r.API, err)}
	}
	return err
}

// read reads a frame's header.
func (s *session) read(frame *buffer.Frame) (*api.Request, error) {
	header, err := wire.ReadRequest(frame)
	if err != nil {
		return nil, badInput{err}
	}
	if string(header.ClientID) != s.client.ClientID {
		s.setClientID(string(header.ClientID))
	}
	d := api.Lookup(header.Key)
	// A client learns our versions by asking for one that may be too new.
	if d == nil || !d.OfferedIn(s.client.View) || header.Version < d.Min || header.Version > d.Max && d.Service != api.Greeting {
		return nil, badInput{fmt.Errorf("%v is not among the advertised APIs and versions", header.API)}
	}
	return &api.Request{
		Request: header, Client: &s.client, Descriptor: d, Arrived: s.lock.Now(), Broker: observe.NoBroker, Finished: s.answers.finished,
	}, nil
}

// admit checks the client's login and the rules, pays for the request, decodes it
// and waits for its turn.
func (s *session) admit(r *api.Request) error {
	d := r.Descriptor
	err := s.awaitCluster()
	if err == nil && d.Service != api.Login {
		err = s.admitLoggedIn(r.API)
	}
	if err == nil {
		err = s.identify(r)
	}
	if err == nil && r.Version <= d.Max {
		s.awaitThrottle()
		err = s.charge(r)
	}
	if err != nil {
		return err
	}
	s.proxy.options.Extra.Requests.Earn()
	if !d.Scanned && r.Version <= d.Max {
		s.takeTurnFor(r)
		r.Decoded, err = r.DecodeRequest()
		if err != nil {
			return badInput{err}
		}
	}
	s.awaitTurn(r)
	s.followOwner()
	s.takeTurnFor(r)
	if s.stopped {
		return context.Canceled
	}
	r.Arrived, s.crowded = s.lock.Now(), s.crowded || d.Urgent
	s.viewFixed = s.viewFixed || d.Service != api.Greeting && d.Service != api.Login
	return nil
}

// awaitCluster holds a new client until some broker answers. A direct client
// would not have got through either, and would still hold its requests.
func (s *session) awaitCluster() (err error) {
	if !s.clusterSeen && !s.proxy.topology.Snapshot().Ready() {
		s.waitForBrokers(func() {
			ctx, cancel := context.WithTimeoutCause(s.ctx, clusterWait, errNoCluster)
			defer cancel()
			_, err = s.proxy.topology.Await(ctx, (*topology.Snapshot).Ready)
		})
	}
	s.clusterSeen = err == nil
	return err
}

// awaitTurn waits for what must be over before the request starts.
func (s *session) awaitTurn(r *api.Request) {
	d := r.Descriptor
	if d.Service == api.Fetching {
		s.hurryPolls(fetchBehindFetch)
	} else {
		s.hurryPolls(0)
	}
	renamed := d.OrderedByIDFrom > 0 && s.writesByID != (r.Version >= d.OrderedByIDFrom)
	if renamed || s.behindBarrier || d.Barrier {
		s.wait(s.answers.idle)
		s.behindBarrier, s.writesByID = d.Barrier, s.writesByID != renamed
	}
	switch {
	case d.Service == api.Fetching, d.Service == api.Sharing:
		// So a poll sees the client's own writes, takes its session's next epoch,
		// and one answer at a time is in memory.
		s.wait(s.answers.noneDue)
		if s.writer.Pending() > s.unreadAllowed() {
			s.lock.Outside(s.awaitReading)
		}
	case s.relay != nil:
	case d.Route == api.All, d.Route == api.Named && !s.client.View.Real(), d.Route == api.Meant:
		renewed := false
		s.engine.Locator().Renew(func() { renewed = true })
		s.wait(func() bool { return renewed })
	}
}

// hurryPolls ends the wait of a Fetch or a ShareFetch within the given time.
func (s *session) hurryPolls(within time.Duration) {
	if s.sharer != nil {
		s.sharer.Hurry()
	}
	if s.fetcher != nil {
		s.fetcher.Hurry(within)
	}
}

// plan turns a request into the items that are routed.
func plan(r *api.Request) (err error) {
	if r.Descriptor.Service == api.Routed {
		r.Plan, err = r.Descriptor.Plan(r)
	}
	return err
}

// senderOf returns who carries a request out. Those that poll are made on first use.
func (s *session) senderOf(r *api.Request) api.Sender {
	if s.relay != nil && r.Descriptor.Service != api.Greeting {
		return s.relay
	}
	switch r.Descriptor.Service {
	case api.Fetching:
		if s.fetcher == nil {
			s.fetcher = fetch.New(s.engine.Config, s.engine.Locator(), fetch.Options{
				Rack: s.proxy.options.Rack, Requests: &s.account.Requests, Responses: &s.account.Responses,
				Crowded: func() bool { return s.crowded }, Quota: s.conn.Pass.BytesPerSecond,
			})
		}
		return s.fetcher
	case api.Sharing:
		if s.sharer == nil {
			s.sharer = share.New(s.engine.Config, s.engine.Locator(), &s.account.Responses)
		}
		return s.sharer
	case api.Greeting:
		return greeter{s}
	case api.Login:
		return loginRelay{s}
	default:
		return s.engine
	}
}
