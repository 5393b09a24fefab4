package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/buffer"
	"culvert/internal/kafka/api"
	"culvert/internal/kafka/fetch"
	"culvert/internal/kafka/route"
	"culvert/internal/kafka/share"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/wire"
	"culvert/internal/observe"
)

// clusterWait is how long a client waits for a cluster that has never answered.
const clusterWait = 30 * time.Second

var errNoCluster = errors.New("no broker has answered yet; check --brokers, or run culvert doctor")

// badInput is a request that no broker would take either.
type badInput struct{ error }

// handle takes over one frame. An error closes the connection. It may wait, and
// nothing is read from the client meanwhile.
func (s *session) handle(frame *buffer.Frame) error {
	defer frame.Release()
	if s.ignores(frame) {
		return nil
	}
	s.handling = true
	defer func() { s.handling = false }()
	s.observer.Bytes(frame.Len(), 0)
	defer s.meterLogin(frame.Len())
	if s.login.gate.Bare() {
		return s.serveBareLogin(frame)
	}

	req, err := wire.ReadRequest(frame)
	if err != nil {
		return badInput{err}
	}
	if string(req.ClientID) != s.pool.ClientID {
		s.pool.ClientID = string(req.ClientID)
		s.env.View.SetClientID(s.pool.ClientID)
		s.observer.SetID(s.pool.ClientID)
	}
	descriptor, err := s.admit(req)
	if err != nil {
		return err
	}
	if s.changesTopicNaming(req) || s.barrier || descriptor.Barrier {
		s.hurryPolls()
		s.wait(s.idle)
		s.barrier = descriptor.Barrier
	}

	switch kmsg.Key(req.Key) {
	case kmsg.ApiVersions:
		return s.serveVersions(req, descriptor)
	case kmsg.SASLHandshake, kmsg.SASLAuthenticate:
		return s.serveLogin(req)
	case kmsg.Fetch:
		return s.serveFetch(req)
	case kmsg.ShareFetch, kmsg.ShareAcknowledge:
		return s.serveShare(req)
	default:
		return s.route(req, descriptor)
	}
}

// changesTopicNaming reports whether a Produce names topics by id where the last
// one used names, or the reverse. Java does that once it has learned the ids.
// Order is kept per topic as it is named, so earlier writes must finish first.
func (s *session) changesTopicNaming(req wire.Request) bool {
	const firstByID = 13
	changes := req.Key == kmsg.Produce.Int16() && s.producesByID != (req.Version >= firstByID)
	s.producesByID = s.producesByID != changes
	return changes
}

// admit is the one place that judges a request before it is routed.
func (s *session) admit(req wire.Request) (*api.Descriptor, error) {
	d := api.Lookup(req.Key)
	// A client learns our versions by asking for one that may be too new.
	if d == nil || req.Version < d.Min || req.Version > d.Max && req.Key != kmsg.ApiVersions.Int16() {
		return nil, badInput{fmt.Errorf("%v is not among the advertised APIs and versions", req.API)}
	}
	if err := s.awaitCluster(); err != nil || isLogin(req.Key) {
		return d, err
	}
	return d, s.login.gate.Admit(req.API)
}

// awaitCluster holds a client until some broker has told its versions.
func (s *session) awaitCluster() (err error) {
	if s.clusterSeen {
		return nil
	}
	s.lock.Outside(func() {
		ctx, cancel := context.WithTimeoutCause(s.ctx, clusterWait, errNoCluster)
		defer cancel()
		_, err = s.proxy.topology.Await(ctx, func(cluster *topology.Snapshot) bool { return len(cluster.Versions()) > 0 })
	})
	s.clusterSeen = err == nil
	return err
}

func (s *session) serveVersions(req wire.Request, d *api.Descriptor) error {
	asked := kmsg.NewPtrApiVersionsRequest()
	if asked.Version = req.Version; req.Version <= d.Max {
		decoded, err := req.DecodeRequest()
		if err != nil {
			return badInput{err}
		}
		asked = decoded.(*kmsg.ApiVersionsRequest)
	}
	resp := api.Versions(&s.env, asked)
	if name, version := asked.ClientSoftwareName, asked.ClientSoftwareVersion; resp.ErrorCode == 0 && name != "" {
		s.pool.Software = wire.Software{Name: name, Version: version}.Checked()
		s.observer.SetSoftware(name + " " + version)
	}
	s.reply(req, resp, resp.ErrorCode)
	return nil
}

// reply queues an answer of our own.
func (s *session) reply(req wire.Request, resp kmsg.Response, code int16) {
	s.hurryPolls()
	x := s.begin(req, true)
	x.response = wire.NewResponse(wire.APIOf(resp), req.Correlation)
	x.response.B = resp.AppendTo(x.response.B)
	x.answered(code)
}

// serveFetch starts a Fetch once all before it is answered, as a broker would.
// So it sees the client's own writes, and one answer at a time is in memory.
func (s *session) serveFetch(req wire.Request) error {
	s.settle()
	if s.fetcher == nil {
		s.fetcher = fetch.New(s.pool, s.engine, s.env.View, s.proxy.options.Rack)
	}
	s.fetcher.Shared = s.shared
	return s.poll(req, s.fetcher)
}

// serveShare starts a share consumer's request once all before it are answered,
// since each takes the next epoch of its session.
func (s *session) serveShare(req wire.Request) error {
	s.hurryPolls()
	s.settle()
	if s.sharer == nil {
		s.sharer = share.New(s.pool, s.engine, &s.env)
	}
	return s.poll(req, s.sharer)
}

// poller serves requests that wait for records from many brokers.
type poller interface {
	Serve(body wire.Body, response *buffer.Message, done func(code int16)) error
	Hurry()
}

func (s *session) poll(req wire.Request, p poller) error {
	x := s.begin(req, true)
	x.response, x.call.Broker = wire.NewResponse(req.API, req.Correlation), observe.ManyBrokers
	if err := p.Serve(req.Body, x.response, x.answered); err != nil {
		x.abort()
		return badInput{fmt.Errorf("%v: %w", req.API, err)}
	}
	if s.draining() {
		p.Hurry()
	}
	return nil
}

// hurryPolls ends the wait of a Fetch or a ShareFetch that is under way.
func (s *session) hurryPolls() {
	if s.sharer != nil {
		s.sharer.Hurry()
	}
	if s.fetcher != nil {
		s.fetcher.Hurry()
	}
}

// settle waits until every earlier request is answered and most of that is written.
func (s *session) settle() {
	s.wait(func() bool { return len(s.answers.due) == 0 })
	if s.writer.Pending() > maxUnreadBytes {
		s.lock.Outside(func() { _ = s.writer.WaitBelow(maxUnreadBytes) })
	}
}

func (s *session) route(req wire.Request, d *api.Descriptor) error {
	if d.Plan == nil {
		return badInput{fmt.Errorf("%v is not expected here", req.API)}
	}
	s.hurryPolls()
	s.shared = s.shared || d.Route == api.Group || req.Key == kmsg.Produce.Int16()
	if d.Route == api.Named || d.Route == api.All {
		renewed := false
		s.engine.Find(api.Target{}, func(int16) { renewed = true })
		s.wait(func() bool { return renewed })
	}
	plan, err := d.Plan(&s.env, req.Body)
	if err != nil {
		return badInput{fmt.Errorf("%s: %w", req.Name(), err)}
	}
	outline := plan.Outline()
	if outline.Refused {
		s.observer.Fault(observe.Fault{Kind: observe.ReadOnlyRefused, Detail: req.Name()})
	}
	x := s.begin(req, !outline.Unanswered)
	x.call = route.Call{API: req.API, Plan: plan, Down: d.Down, Done: x.routed}
	s.engine.Submit(&x.call)
	return nil
}
