package route

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"culvert/internal/clock"
	"culvert/internal/kafka/api"
	"culvert/internal/kafka/serial"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/upstream"
	"culvert/internal/kafka/wire"
)

const (
	// While a target's broker is down, the shared routes are read every
	// checkEvery. They are looked up once they are lookAgain old, and at least
	// every lookAtLeast, since what other clients hear may be stale.
	checkEvery  = 250 * time.Millisecond
	lookAgain   = 500 * time.Millisecond
	lookAtLeast = 5 * time.Second
	// oldRoute is the age from which a surprising route is looked up before use.
	oldRoute = 5 * time.Second
	// sharedFor is how long a connection counts as shared after it has carried
	// another broker's work. A client that sends one request at a time may have
	// more of that waiting, which we cannot see.
	sharedFor = 30 * time.Second
)

// Locator finds the broker for a target, for all the senders of one client. It
// looks routes up as that client, so the brokers' ACLs decide what it may learn.
type Locator struct {
	*Config
	start   func(*api.Request)
	lookups *[lookupKinds]lookupQueue // It is nil until the first question.
	asker   *serial.Task
	// withheldUntil is when the budget is next asked for a repeated lookup.
	withheldUntil clock.Instant

	latest            int32         // This broker was found last.
	latestAt, otherAt clock.Instant // It was last found then, and any other.
}

func newLocator(config *Config, start func(*api.Request)) *Locator {
	l := &Locator{Config: config, start: start, latest: topology.NoBroker}
	l.asker = config.Lock.NewTask(serial.LookingUp, l.startLookups)
	return l
}

// Search is one target's way to its broker. The zero value has not set out.
type Search struct {
	Backoff
	asking    bool  // A lookup is under way.
	confirmed bool  // One has succeeded since the latest attempt.
	code      int16 // The latest one was refused with this.
	lookedAt  clock.Instant
}

// Attempted notes that a request has left for the broker that was found.
func (s *Search) Attempted() { s.confirmed = false }

// Confirmed reports whether the route has been looked up since then.
func (s *Search) Confirmed() bool { return s.confirmed }

// Outcome is how far a Search has got.
type Outcome uint8

// The outcomes.
const (
	Pending Outcome = iota // A lookup or a pause is under way.
	Found
	Down    // Its broker is down, or it has none.
	Refused // The lookup got the error that the client would have got.
)

// Location is where a target is now.
type Location struct {
	Outcome Outcome
	// Broker is set for Found, and for Down unless there is none.
	Broker *topology.Broker
	// Epoch is the leader's, for Found.
	Epoch int32
	// Code is set for Refused.
	Code int16
}

// Locate takes a search one step further. Unless that ends in Found or Refused,
// it runs the task when there may be news. A broker that a probe has found down
// is still found while the client's own lane for the purpose works.
func (l *Locator) Locate(target api.Target, purpose upstream.Purpose, s *Search, task *serial.Task) Location {
	now := l.Lock.Now()
	if code := s.code; code != 0 {
		*s = Search{}
		return Location{Outcome: Refused, Code: code}
	}
	brokers := l.Topology.Snapshot()
	leader, known := l.resolve(target)
	broker := brokers.Broker(leader.ID)
	if broker != nil && s.lookedAt.IsZero() && purpose == upstream.Main && l.isSurprising(target, broker) {
		l.Ask(target, s, task)
		return Location{Outcome: Pending}
	}
	if broker != nil {
		l.note(broker.ID)
	}
	switch {
	case now.Before(s.NotBefore):
		task.RunAt(s.NotBefore)
	case broker != nil && (!broker.Health.Down() || l.laneServes(broker.ID, purpose)):
		return Location{Outcome: Found, Broker: broker, Epoch: leader.Epoch}
	case known && (s.confirmed || !brokers.Ready()):
		s.Backoff = Backoff{}
		task.RunAt(now.Add(checkEvery))
		if brokers.Ready() && l.isStale(target, s) {
			l.askAgain(question{target: target}, s, task)
		}
		return Location{Outcome: Down, Broker: broker}
	case s.confirmed: // Some broker has refused what the lookup found.
		s.confirmed = false
		s.Failed(now)
		task.RunAt(s.NotBefore)
	case !s.lookedAt.IsZero() && s.pause > 0:
		l.askAgain(question{target: target, askTwice: true}, s, task)
		task.RunAt(now.Add(checkEvery))
	default: // A route to a broker that is down may just be old.
		l.Ask(target, s, task)
		task.RunAt(now.Add(checkEvery))
	}
	if s.Exhausted(now) || l.Pool.Barred() && now.Before(s.NotBefore) {
		return Location{Outcome: Down, Broker: broker}
	}
	return Location{Outcome: Pending}
}

// isSurprising reports whether an old route leads to a broker that the cluster
// has dropped, or that the connection is not for. The client may have heard of a
// new leader elsewhere, and a fenced one goes on acknowledging writes with acks=1.
func (l *Locator) isSurprising(target api.Target, leader *topology.Broker) bool {
	unexpected := !leader.Listed() || l.Client.View.Real() && leader.ID != l.home()
	return unexpected && target.Route == api.Leader && l.Topology.Snapshot().ListedUp() &&
		l.Lock.Now().Sub(l.Topology.LearnedAt(target.Topic)) >= oldRoute
}

func (l *Locator) laneServes(broker int32, purpose upstream.Purpose) bool {
	lane := l.Pool.Existing(broker, purpose)
	return lane != nil && lane.Serves()
}

func (l *Locator) isStale(target api.Target, s *Search) bool {
	now := l.Lock.Now()
	own, anyones := now.Sub(s.lookedAt), now.Sub(l.Topology.LearnedAt(target.Topic))
	return own >= lookAtLeast || own >= lookAgain && anyones >= lookAgain
}

func (l *Locator) resolve(target api.Target) (_ wire.Leader, known bool) {
	return Resolve(l.Topology, target)
}

// Resolve reads the shared routes. The ID is NoBroker unless a broker is known.
func Resolve(routes *topology.Topology, target api.Target) (_ wire.Leader, known bool) {
	found := wire.Leader{ID: target.Broker, Epoch: -1}
	switch target.Route {
	case api.Leader:
		found, known = routes.Leader(target.TopicPartition)
	case api.Group, api.Transaction:
		found.ID, known = routes.Coordinator(coordinatorKey(target))
	default:
		known = target.Route == api.Named
	}
	if !known {
		return wire.NoLeader, false
	}
	return found, true
}

func coordinatorKey(target api.Target) topology.CoordinatorKey {
	if target.Route == api.Transaction {
		return topology.CoordinatorKey{Type: 1, Key: target.Key}
	}
	return topology.CoordinatorKey{Key: target.Key}
}

// Ask looks a target up, or else the list of brokers, unless the search is at
// that already. It runs the task afterwards.
func (l *Locator) Ask(target api.Target, s *Search, task *serial.Task) {
	l.ask(question{target: target, askTwice: true}, s, task)
}

func (l *Locator) ask(q question, s *Search, task *serial.Task) {
	if s.asking {
		return
	}
	s.asking = true
	q.done = func(code int16) {
		s.asking, s.lookedAt = false, l.Lock.Now()
		switch code {
		case 0:
			s.confirmed = true
		case inconclusive:
			s.Failed(l.Lock.Now())
		default:
			s.code = code
		}
		task.RunSoon()
	}
	l.enqueue(q)
}

// Renew looks up the list of brokers, and then calls done, whatever came of it.
func (l *Locator) Renew(done func()) {
	l.enqueue(question{done: func(int16) { done() }})
}

// LookUp does the same for a target.
func (l *Locator) LookUp(target api.Target, done func()) {
	l.enqueue(question{target: target, askTwice: true, done: func(int16) { done() }})
}

// Denied drops a route that a broker has denied, and sets about finding the
// right one at once. Otherwise stale metadata would bring the old one back.
func (l *Locator) Denied(target api.Target, by int32, hint wire.Leader, s *Search, task *serial.Task) {
	if target.Route == api.Leader {
		l.Topology.LeaderRefused(target.TopicPartition, by, hint)
	} else {
		l.Topology.CoordinatorRefused(coordinatorKey(target), by)
	}
	if _, known := l.resolve(target); !known {
		l.ask(question{target: target, askTwice: true, deniedBy: &by}, s, task)
	}
}

// WrongLeader reports whether a code says that the broker does not lead the
// partition. A broker that has never heard of it says so too, and a lookup then
// tells whether it exists.
func WrongLeader(code int16) bool {
	return code == kerr.NotLeaderForPartition.Code || code == kerr.LeaderNotAvailable.Code || isUnknown(code)
}

func isUnknown(code int16) bool {
	return code == kerr.UnknownTopicOrPartition.Code || code == kerr.UnknownTopicID.Code
}

// WrongEpoch reports whether a code says that the broker's leader epoch is not
// the request's.
func WrongEpoch(code int16) bool {
	return code == kerr.FencedLeaderEpoch.Code || code == kerr.UnknownLeaderEpoch.Code
}

// DeniesRoute reports whether a partition's code casts doubt on its route.
func DeniesRoute(code int16) bool {
	return WrongLeader(code) || WrongEpoch(code) || code == kerr.KafkaStorageError.Code
}

func (l *Locator) note(broker int32) {
	if broker != l.latest {
		l.latest, l.otherAt = broker, l.latestAt
	}
	l.latestAt = l.Lock.Now()
}

// Shared reports whether the connection carries the work of several brokers,
// so that to wait for one holds up the others.
func (l *Locator) Shared() bool {
	return l.Lock.Now().Sub(l.otherAt) < sharedFor
}

// home is the broker that the connection is for, as far as one can tell. To ask
// that one spares a lane, and keeps other brokers' trouble off the connection.
func (l *Locator) home() int32 {
	if meant := l.Client.View.Meant(); meant != topology.NoBroker {
		return meant
	}
	return l.latest
}

// NoteTopic reports that the client uses a topic.
func (l *Locator) NoteTopic(topic wire.Topic) {
	if name := l.Topology.TopicName(topic); name != "" {
		l.Observer.Topic(name)
	}
}
