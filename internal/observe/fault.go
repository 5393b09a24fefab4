package observe

import (
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"
)

// FaultKind says what went wrong.
type FaultKind uint8

// The kinds of fault. The names that String gives them are metric labels.
const (
	IdleClose         FaultKind = iota // a broker closed an idle connection
	ConnectionLost                     // a broker connection broke while in use
	Resent                             // a request was sent again
	LeaderMoved                        // a partition's new leader was followed
	CoordinatorMoved                   // a new coordinator was followed
	BrokerDown                         // a broker stopped answering
	BrokerBack                         // it answers again
	Surfaced                           // Culvert had to give the client an error
	BadInput                           // a connection was closed for what it sent
	LoginRefused                       // a client's login failed
	ReadOnlyRefused                    // a write met a read-only listener
	KeepAliveExpired                   // a Pulsar client missed its keep-alive
	GhostEvicted                       // a dead Pulsar connection made way for its successor
	Denied                             // a rule denied a request
	Rehearsed                          // a rule injected a fault
	ConnectionRefused                  // a limit, a rule or a failed handshake turned a client away

	// FaultKinds is the number of kinds, for ranging over them.
	FaultKinds
)

var faultNames = [FaultKinds]string{
	IdleClose:         "idle_close",
	ConnectionLost:    "connection_lost",
	Resent:            "resent",
	LeaderMoved:       "leader_moved",
	CoordinatorMoved:  "coordinator_moved",
	BrokerDown:        "broker_down",
	BrokerBack:        "broker_back",
	Surfaced:          "surfaced",
	BadInput:          "bad_input",
	LoginRefused:      "login_refused",
	ReadOnlyRefused:   "read_only_refused",
	KeepAliveExpired:  "keep_alive_expired",
	GhostEvicted:      "ghost_evicted",
	Denied:            "denied",
	Rehearsed:         "rehearsed",
	ConnectionRefused: "connection_refused",
}

func (k FaultKind) String() string { return faultNames[k] }

// MarshalText gives the kind's name in JSON.
func (k FaultKind) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// ReachesClient reports whether a client is given an error or is disconnected
// for a fault of this kind.
func (k FaultKind) ReachesClient() bool {
	switch k {
	case Surfaced, BadInput, LoginRefused, ReadOnlyRefused, KeepAliveExpired, Denied, Rehearsed, ConnectionRefused:
		return true
	default:
		return false
	}
}

// Fault is one thing that went wrong.
type Fault struct {
	Kind FaultKind `json:"kind"`
	// Broker is the Broker.ID of the broker involved, if there is one.
	Broker string `json:"broker,omitempty"`
	// Topic is the topic involved, and Role the name of a Pulsar producer or consumer.
	Topic string `json:"topic,omitempty"`
	Role  string `json:"role,omitempty"`
	// Detail is shown to operators. It holds no secret and no record.
	Detail string `json:"detail,omitempty"`
}

// Event is a run of faults that are alike, with the detail and the identity of
// the latest.
type Event struct {
	Fault
	// Client is zero for a fault that belongs to no connection.
	Client Identity  `json:"client,omitzero"`
	Count  uint64    `json:"count"`
	First  time.Time `json:"first"`
	Last   time.Time `json:"last"`
}

func (e Event) continuedBy(next Event) bool {
	// Other details differ in port numbers and the like, and a refusal's is its cause.
	detailMatters := e.Kind == LoginRefused || e.Kind == ConnectionRefused || e.Kind == Denied || e.Kind == Rehearsed
	return e.Broker == next.Broker && e.Topic == next.Topic && e.Role == next.Role && next.Last.Sub(e.Last) < eventGap &&
		e.Client.ID == next.Client.ID && e.Client.Host() == next.Client.Host() && (!detailMatters || e.Detail == next.Detail)
}

// kept returns the fault with text of its own, and of a bounded length.
func (f Fault) kept() Fault {
	f.Topic, f.Role, f.Detail = keep(f.Topic), keep(f.Role), strings.Clone(clip(f.Detail, maxDetailBytes))
	return f
}

// EventsPerKind bounds what Events remembers. Each kind has its own bound, so
// that a stream of routine faults cannot push out a rare one.
const EventsPerKind = 64

const (
	// eventGap is the pause after which the same fault begins a new Event.
	eventGap       = time.Minute
	maxDetailBytes = 400
)

type faultLog struct {
	mu     sync.Mutex
	counts [FaultKinds]uint64
	recent [FaultKinds][]Event // oldest first
}

func (g *faultLog) add(f Fault, who Identity) {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	event := Event{Fault: f, Client: who, Count: 1, First: now, Last: now}
	events := g.recent[f.Kind]
	run := slices.IndexFunc(events, func(e Event) bool { return e.continuedBy(event) })
	if run >= 0 {
		event.Count, event.First = events[run].Count+1, events[run].First
		events = slices.Delete(events, run, run+1)
	} else if len(events) == EventsPerKind {
		events = slices.Delete(events, 0, 1)
	}
	g.recent[f.Kind] = append(events, event)
	g.counts[f.Kind]++
}

// Fault records a fault that belongs to no connection.
func (l *Listener) Fault(f Fault) {
	l.faults.add(f.kept(), Identity{})
}

// Fault records a fault that touched this connection.
func (c *Client) Fault(f Fault) { c.LastingFault(f, nil) }

// LastingFault is Fault for one that goes on harming the client, with nothing
// more to report, for as long as lasts says so. That may be nil. It is called
// from any goroutine, and must neither block nor use the Client.
func (c *Client) LastingFault(f Fault, lasts func() bool) {
	f = f.kept()
	c.mu.Lock()
	if f.Kind.ReachesClient() {
		t := Trouble{Kind: FaultTrouble, Fault: f.Kind, Broker: f.Broker, Topic: f.Topic, Role: f.Role, Detail: f.Detail}
		if lasts != nil {
			t.harm = &harm{lasts}
		}
		c.suffer(t)
	} else {
		c.absorbed++
	}
	c.mu.Unlock()
	who := c.Identity()
	c.listener.faults.add(f, who)
	c.reportRefusal(f, who)
}

// Refused records a client that was turned away before any proxy saw it.
func (l *Listener) Refused(source netip.AddrPort, cause error) {
	c := &Client{listener: l, connected: time.Now(), source: source.String()}
	c.Fault(Fault{Kind: ConnectionRefused, Detail: cause.Error()})
	status := c.status()
	status.Left = c.connected
	l.remember(status)
}

// FaultCounts returns the number of faults so far, indexed by kind.
func (l *Listener) FaultCounts() [FaultKinds]uint64 {
	l.faults.mu.Lock()
	defer l.faults.mu.Unlock()
	return l.faults.counts
}

// Events returns the recent faults, newest first.
func (l *Listener) Events() []Event {
	l.faults.mu.Lock()
	events := slices.Concat(l.faults.recent[:]...)
	l.faults.mu.Unlock()
	slices.SortStableFunc(events, func(a, b Event) int { return b.Last.Compare(a.Last) })
	return events
}
