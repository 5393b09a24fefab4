// Package observe is the one hook that the proxies report to: who is
// connected, what was asked, and what went wrong. It only counts and
// remembers; package admin presents what it holds.
//
//	client := listener.Connect(source)
//	defer client.Close()
//	client.Request(observe.Request{API: "Produce", Broker: 1, Duration: took})
//
// Every method of Listener and Client is safe for concurrent use. Reporting a
// request allocates nothing and takes no lock that clients share, unless the
// access log or the usage metrics are on. A proxy that nobody watches reports
// to a zero Listener, so an observer is never nil.
package observe

import (
	"cmp"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"culvert/internal/rule"
)

// The protocols that a listener can speak.
const (
	Kafka  = "kafka"
	Pulsar = "pulsar"
)

// Info identifies a listener.
type Info struct {
	// Name is unique in the process, and labels the listener's metrics.
	Name string `json:"name"`
	// Protocol is Kafka or Pulsar.
	Protocol string `json:"protocol"`
	// Address is where the listener accepts clients.
	Address string `json:"address"`
	// Doctor is a shell command that examines the listener's cluster.
	Doctor string `json:"doctor,omitempty"`
	// Rehearsal is set for a listener whose rules may inject faults.
	Rehearsal bool `json:"rehearsal,omitempty"`
}

// State is a proxy's present view of its cluster.
type State struct {
	// Ready is true while a broker answers that clients would be sent to.
	Ready bool `json:"ready"`
	// Obstacle says why clients cannot log in whatever their credentials, and what would help.
	Obstacle string `json:"obstacle,omitempty"`
	// Advertised is the address that clients are given. Empty means the one
	// they connected to.
	Advertised string   `json:"advertised,omitempty"`
	ClusterID  string   `json:"cluster_id,omitempty"`
	Brokers    []Broker `json:"-"`
	// Leaderless lists the known topics that have a partition with no leader.
	Leaderless []string `json:"-"`
}

// Broker is the health of one broker.
type Broker struct {
	// ID is the node id in decimal for Kafka, and host:port for Pulsar.
	ID      string `json:"id"`
	Address string `json:"address"`
	Rack    string `json:"rack,omitempty"`
	Up      bool   `json:"up"`
	// Since is when Up last changed. Zero means that it never has.
	Since time.Time `json:"since,omitzero"`
	// Problem says why the broker is not up.
	Problem string `json:"problem,omitempty"`
	// Leads counts the known partitions that the broker leads.
	Leads int `json:"leads"`
	// Topics lists the topics of those partitions.
	Topics []string `json:"-"`
}

// Listener gathers the reports of one listener. The zero value works, and
// logs nothing.
type Listener struct {
	info  Info
	log   *slog.Logger
	state atomic.Pointer[func() State]
	codes atomic.Pointer[Codes]
	rules atomic.Pointer[rule.Live]

	accessLog atomic.Pointer[func(*Access)]
	usage     atomic.Pointer[usageTable]

	requests   table[string, series]
	parts      table[route, series]
	namedParts table[namedRoute, series]
	faults     faultLog

	mu      sync.Mutex // guards the fields below
	clients map[*Client]struct{}
	// past counts every connection, and the bytes of the closed ones.
	past     Traffic
	departed []*departure // oldest first
}

// NewListener returns a Listener that writes its debug lines to log, which
// may be nil.
func NewListener(info Info, log *slog.Logger) *Listener {
	return &Listener{info: info, log: log}
}

// Info returns what the listener was created with.
func (l *Listener) Info() Info {
	return l.info
}

// SetState names the function that State calls, from any goroutine.
func (l *Listener) SetState(state func() State) {
	l.state.Store(&state)
}

// State asks the proxy for its view. Before SetState it is not ready.
func (l *Listener) State() State {
	if state := l.state.Load(); state != nil {
		return (*state)()
	}
	return State{}
}

// Connect records a new connection, which the caller must Close.
func (l *Listener) Connect(source netip.AddrPort) *Client {
	c := &Client{listener: l, connected: time.Now(), source: source.String()}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.clients == nil {
		l.clients = make(map[*Client]struct{})
	}
	l.clients[c] = struct{}{}
	l.past.Accepted++
	c.serial = l.past.Accepted
	return c
}

func (l *Listener) disconnect(c *Client) (wasOpen bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, wasOpen = l.clients[c]; wasOpen {
		delete(l.clients, c)
		l.past.BytesIn += c.bytesIn.Load()
		l.past.BytesOut += c.bytesOut.Load()
	}
	return wasOpen
}

// Traffic is what a listener has carried since it started.
type Traffic struct {
	Open     int    `json:"connections"`
	Accepted uint64 `json:"connections_accepted"`
	// BytesIn came from clients, and BytesOut went to them.
	BytesIn  uint64 `json:"bytes_in"`
	BytesOut uint64 `json:"bytes_out"`
}

// Traffic sums over all connections, open and closed.
func (l *Listener) Traffic() Traffic {
	l.mu.Lock()
	defer l.mu.Unlock()
	sum := l.past
	sum.Open = len(l.clients)
	for c := range l.clients {
		sum.BytesIn += c.bytesIn.Load()
		sum.BytesOut += c.bytesOut.Load()
	}
	return sum
}

func (l *Listener) open() []*Client {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.clients))
}

// Clients describes the open connections, oldest first.
func (l *Listener) Clients() []ClientStatus {
	open := l.open()
	slices.SortFunc(open, func(a, b *Client) int { return cmp.Compare(a.serial, b.serial) })
	statuses := make([]ClientStatus, len(open))
	for i, c := range open {
		statuses[i] = c.status()
	}
	return statuses
}
