// Package share serves one client's ShareFetch and ShareAcknowledge (KIP-932).
//
// A share session belongs to one broker, so the client's session ends here, and
// behind it stands one with each leader. A ShareFetch waits at all of them, and
// the first to have records answers it. What the others acquire meanwhile is
// held for the next ShareFetch, as a direct consumer holds it for the next poll.
// No leader is asked again while anything is held.
//
// Everything here runs under the client's serial.Lock.
package share

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/clock"
	"culvert/internal/kafka/api"
	"culvert/internal/kafka/route"
	"culvert/internal/kafka/serial"
	"culvert/internal/kafka/wire"
	"culvert/internal/memory"
	"culvert/internal/observe"
)

const (
	// The epochs that open and close a session.
	opening, closing = 0, -1

	// maxSessions bounds those of one connection. Clients use one.
	maxSessions = 16
	// maxMemberBytes is the brokers' own limit.
	maxMemberBytes = 36
	// grace is how long past its time an answer waits for a broker that owes one.
	grace = time.Second
	// glance is how often a broker that owes an acknowledgement is looked at.
	glance = 250 * time.Millisecond
)

func nextEpoch(epoch int32) int32 { return epoch%math.MaxInt32 + 1 }

// Server is the api.Sender of one client's share requests, one at a time.
type Server struct {
	route.Config
	locator *route.Locator

	sessions map[member]*session
	call     *call // It is nil between requests.
	stepper  *serial.Task

	responses *memory.Ledger
	memory    memory.Hold
}

// New returns a Server without sessions.
func New(config route.Config, locator *route.Locator, responses *memory.Ledger) *Server {
	s := &Server{Config: config, locator: locator, responses: responses, sessions: map[member]*session{}}
	s.stepper = config.Lock.NewTask(serial.Sending, s.step)
	return s
}

func (s *Server) now() clock.Instant { return s.Lock.Now() }

// call is the request in progress.
type call struct {
	request
	answer
	client  *api.Request
	session *session

	deadline  clock.Instant
	firstTurn uint64 // The session had had so many turns before it.
	bytes     int    // The answers from which it has records were so long.
	hurried   bool
	locating  bool      // Some partition waits for its first route.
	acks      []*flight // These are its acknowledgements at brokers.
}

// Start sends a request's acknowledgements and, behind them, its fetches. The
// previous request must be done.
func (s *Server) Start(r *api.Request) error {
	c := &call{request: read(r.Decoded), answer: answer{api: r.API}, client: r}
	if len(c.named) > wire.MaxPartitions {
		return fmt.Errorf("more than %d partitions", wire.MaxPartitions)
	}
	s.call, c.deadline, r.Broker = c, s.now().Add(c.wait), observe.ManyBrokers
	c.session, c.code = s.enter(&c.request)
	if c.code == 0 && c.fetch != nil {
		c.session.update(c.named, c.forgotten)
	}
	if c.code == 0 && len(c.session.wanted) > wire.MaxPartitions {
		c.code = kerr.InvalidRequest.Code
		delete(s.sessions, c.member)
	}
	if c.code == 0 && !s.affords(c.session) {
		c.code = kerr.ShareSessionLimitReached.Code
		delete(s.sessions, c.member)
	}
	if c.code == 0 {
		c.firstTurn, c.session.widest = c.session.turns, max(c.session.widest, len(c.session.wanted))
		c.refuse(r.Refused)
		s.acknowledge(c)
	}
	if c.code != 0 || len(r.Refused) > 0 || c.epoch == closing || c.renews {
		c.fetch = nil
	}
	s.step()
	return nil
}

// SharedPartitions returns a request's group, and the partitions that it acknowledges
// or would read. Some may stand twice.
func (s *Server) SharedPartitions(decoded kmsg.Request) (group string, partitions []wire.TopicPartition) {
	r := read(decoded)
	if found := s.sessions[r.member]; found != nil {
		return r.group, reach(&r, found.wanted)
	}
	return r.group, r.named
}

// refuse answers for some partitions, and for their acknowledgements, with errors.
func (c *call) refuse(codes map[wire.TopicPartition]int16) {
	for p, code := range codes {
		if c.fetch != nil {
			c.fail(p, code)
		}
		if _, acknowledged := c.batches[p]; acknowledged {
			c.result(p).AcknowledgeErrorCode = code
		}
	}
}

// enter finds or opens a request's session and advances its epoch, or returns
// the code with which a broker would refuse.
func (s *Server) enter(r *request) (*session, int16) {
	found := s.sessions[r.member]
	switch {
	case r.group == "" || r.id == "" || len(r.id) > maxMemberBytes, r.epoch == opening && r.fetch != nil && len(r.batches) > 0:
		return nil, kerr.InvalidRequest.Code
	case r.epoch == opening && r.fetch == nil:
		return nil, kerr.InvalidShareSessionEpoch.Code
	case r.epoch == opening && found == nil && len(s.sessions) >= maxSessions:
		return nil, kerr.ShareSessionLimitReached.Code
	case r.epoch == opening && found == nil:
		found = newSession(r.member, s.Client.View.Several())
		s.sessions[r.member] = found
	case r.epoch == opening:
		clear(found.wanted) // The member keeps its records, as it does on a broker.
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

// Hurry ends the wait of the current request. Its fetches stay at the brokers.
func (s *Server) Hurry() {
	if s.call != nil {
		s.call.hurried = true
		s.stepper.RunSoon()
	}
}

// step takes what the leaders have brought, asks those that are idle, and
// answers the client if it is time.
func (s *Server) step() {
	defer s.settle()
	c := s.call
	if c == nil {
		return
	}
	if c.fetch != nil {
		s.collect(c)
	}
	if c.fetch != nil && !c.hurried && !c.hasRecords && c.refusal == 0 {
		s.launch(c)
	}
	switch at := s.answerAt(c); {
	case slices.ContainsFunc(c.acks, s.isAwaited):
		s.stepper.RunAt(s.now().Add(glance))
	case s.now().Before(at):
		s.stepper.RunAt(at)
	default:
		s.finish(c)
	}
}

// isAwaited reports whether the client's answer waits for an acknowledgement's.
// Other leaders' records would use up their locks behind one that is stuck.
func (s *Server) isAwaited(f *flight) bool {
	return !f.landed && (!f.lane.Stuck() || !s.locator.Shared())
}

// answerAt returns when the client is answered if nothing more happens.
func (s *Server) answerAt(c *call) clock.Instant {
	if c.fetch == nil || c.hurried || c.hasRecords || c.hasErrors || c.refusal != 0 {
		return s.now()
	}
	owed := c.locating
	for _, l := range c.session.links {
		owed = owed || l.fetching != nil && l.turn > c.firstTurn
	}
	if owed {
		return c.deadline.Add(grace)
	}
	return c.deadline
}

func (s *Server) finish(c *call) {
	var lockMillis int32
	if c.session != nil {
		lockMillis = c.session.lockMillis
	}
	for _, f := range c.acks {
		if !f.landed {
			c.setOutcomes(f.partitions, kerr.RequestTimedOut.Code)
		}
	}
	for p, result := range c.results {
		c.client.CountRecords(p.Topic, len(result.Records))
	}
	resp, code := c.encode(lockMillis, s.throttleMillis(c))
	s.Client.View.Present(api.Answer{Response: resp})
	s.call, c.client.Response = nil, resp
	c.client.AnswerMemory.Take(&s.memory)
	c.client.Done(code)
}

// throttleMillis is zero unless every leader throttles us, because the client
// pauses its whole connection for it.
func (s *Server) throttleMillis(c *call) int32 {
	if c.session == nil || len(c.session.links) == 0 {
		return 0
	}
	shortest := time.Duration(math.MaxInt32) * time.Millisecond
	for _, l := range c.session.links {
		shortest = min(shortest, l.mutedUntil().Sub(s.now()))
	}
	return int32(max(shortest, 0) / time.Millisecond)
}

// Close answers the current request with what it has. The end of the lanes ends
// the sessions at the brokers, which then release the member's records.
func (s *Server) Close() {
	if s.call != nil {
		s.finish(s.call)
	}
	clear(s.sessions)
	s.settle()
}
