package observe

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unique"
)

const (
	// maxTopics bounds the topics remembered for one client.
	maxTopics = 16
	// maxNameBytes bounds each text that a client chooses.
	maxNameBytes = 160
)

// Client gathers the reports of one connection. It copies the strings that it
// keeps, so they may point into a frame, and repeating a value costs nothing.
type Client struct {
	listener  *Listener
	serial    uint64
	source    string
	connected time.Time

	bytesIn, bytesOut atomic.Uint64
	requests          atomic.Uint64
	keepAlive         atomic.Int64

	mu                      sync.Mutex // guards the fields below
	id, software, principal string
	view, viewReason        string
	topics                  []unique.Handle[string]
	moreTopics              bool
	errors                  uint64
	lastError               failure
	absorbed                uint64
	lastSurfaced            time.Time
}

type failure struct {
	at   time.Time
	api  string
	code int16
}

// SetID records the name that the client gives itself.
func (c *Client) SetID(id string) {
	c.set(&c.id, id)
}

// SetSoftware records the client's library and version.
func (c *Client) SetSoftware(software string) {
	c.set(&c.software, software)
}

// SetPrincipal records who the client logged in as.
func (c *Client) SetPrincipal(principal string) {
	c.set(&c.principal, principal)
}

// SetView records which view of the brokers a Kafka client is given, in a word
// or two, and the reason for that choice.
func (c *Client) SetView(view, reason string) {
	if c != nil {
		c.set(&c.view, view)
		c.set(&c.viewReason, reason)
	}
}

func (c *Client) set(field *string, value string) {
	value = clip(value, maxNameBytes)
	c.mu.Lock()
	defer c.mu.Unlock()
	if *field != value {
		*field = strings.Clone(value)
	}
}

// SetKeepAlive records the keep-alive interval in force for the connection.
func (c *Client) SetKeepAlive(interval time.Duration) {
	c.keepAlive.Store(int64(interval))
}

// Topic records that the client uses a topic. The first 16 are remembered.
func (c *Client) Topic(name string) {
	if name == "" {
		return
	}
	name = clip(name, maxNameBytes)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.moreTopics {
		return
	}
	for _, known := range c.topics {
		if known.Value() == name {
			return
		}
	}
	if len(c.topics) == maxTopics {
		c.moreTopics = true
		return
	}
	// The clone keeps name from escaping, so a caller's string(bytes) stays on its stack.
	c.topics = append(c.topics, unique.Make(strings.Clone(name)))
}

// Bytes counts bytes read from the client and bytes written to it.
func (c *Client) Bytes(in, out int) {
	if in > 0 {
		c.bytesIn.Add(uint64(in))
	}
	if out > 0 {
		c.bytesOut.Add(uint64(out))
	}
}

// Close records the end of the connection. It may be called twice.
func (c *Client) Close() {
	c.listener.disconnect(c)
}

// Identity says who a connection belongs to. All but Source is the client's own text.
type Identity struct {
	Source    string `json:"source"`
	ID        string `json:"id"`
	Software  string `json:"software,omitempty"`
	Principal string `json:"principal,omitempty"`
}

func (c *Client) identity() Identity {
	c.mu.Lock()
	defer c.mu.Unlock()
	return Identity{Source: c.source, ID: c.id, Software: c.software, Principal: c.principal}
}

// ClientStatus describes an open connection.
type ClientStatus struct {
	Identity
	Connected        time.Time `json:"connected"`
	KeepAliveSeconds float64   `json:"keep_alive_seconds,omitempty"`
	View             string    `json:"view,omitempty"`
	ViewReason       string    `json:"view_reason,omitempty"`
	Topics           []string  `json:"topics"`
	// MoreTopics is set when the client uses topics beyond those listed.
	MoreTopics bool   `json:"more_topics,omitempty"`
	Requests   uint64 `json:"requests"`
	BytesIn    uint64 `json:"bytes_in"`
	BytesOut   uint64 `json:"bytes_out"`
	// Absorbed counts the faults that were kept from this client.
	Absorbed uint64 `json:"absorbed"`
	// Errors counts answers with an error code, the brokers' own included,
	// but for routine ones such as a rebalance.
	Errors      uint64    `json:"errors"`
	LastError   string    `json:"last_error,omitempty"`
	LastErrorAt time.Time `json:"last_error_at,omitzero"`
	// LastSurfaced is when a fault last reached this client.
	LastSurfaced time.Time `json:"last_surfaced,omitzero"`
}

func (c *Client) status() ClientStatus {
	status := ClientStatus{
		Identity:         c.identity(),
		Connected:        c.connected,
		KeepAliveSeconds: time.Duration(c.keepAlive.Load()).Seconds(),
		Requests:         c.requests.Load(),
		BytesIn:          c.bytesIn.Load(),
		BytesOut:         c.bytesOut.Load(),
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	status.Topics = make([]string, len(c.topics))
	for i, topic := range c.topics {
		status.Topics[i] = topic.Value()
	}
	slices.Sort(status.Topics)
	status.MoreTopics = c.moreTopics
	status.View, status.ViewReason = c.view, c.viewReason
	status.Absorbed, status.LastSurfaced = c.absorbed, c.lastSurfaced
	if status.Errors = c.errors; c.errors > 0 {
		status.LastError = c.lastError.api + ": " + c.listener.codeName(c.lastError.code)
		status.LastErrorAt = c.lastError.at
	}
	return status
}

func clip(text string, maxBytes int) string {
	return text[:min(len(text), maxBytes)]
}
