package observe

import (
	"cmp"
	"net"
	"time"
)

// Identity says who a connection belongs to. All but Source is the client's own text.
type Identity struct {
	Source string `json:"source"`
	// ID is Kafka's client id, or the names of Pulsar's producers and consumers.
	ID        string `json:"id"`
	Software  string `json:"software,omitempty"`
	Principal string `json:"principal,omitempty"`
}

// Host is the source without its port.
func (i Identity) Host() string {
	host, _, _ := net.SplitHostPort(i.Source)
	return cmp.Or(host, i.Source)
}

// Identity returns what the connection has told of itself so far.
func (c *Client) Identity() Identity {
	c.mu.Lock()
	defer c.mu.Unlock()
	id := c.id.String()
	if len(c.roles) > 0 {
		id = NameOf(c.sortedRoles())
	}
	return Identity{Source: c.source, ID: id, Software: c.software.String(), Principal: c.principal.String()}
}

// ClientStatus describes a connection.
type ClientStatus struct {
	Identity
	Connected time.Time `json:"connected"`
	// Left is zero while the connection is open.
	Left             time.Time `json:"left,omitzero"`
	KeepAliveSeconds float64   `json:"keep_alive_seconds,omitempty"`
	View             string    `json:"view,omitempty"`
	ViewReason       string    `json:"view_reason,omitempty"`
	// Broker is set for a connection that is relayed to one broker.
	Broker string `json:"-"`
	// Topics and Roles are sorted. More is set when the client has some beyond those listed.
	Topics     []string `json:"topics"`
	MoreTopics bool     `json:"more_topics,omitempty"`
	Roles      []Role   `json:"roles,omitempty"`
	MoreRoles  bool     `json:"more_roles,omitempty"`
	Requests   uint64   `json:"requests"`
	BytesIn    uint64   `json:"bytes_in"`
	BytesOut   uint64   `json:"bytes_out"`
	// MemoryBytes is what the connection holds in transit now.
	MemoryBytes    int64 `json:"memory_bytes"`
	WaitsForMemory bool  `json:"waits_for_memory,omitempty"`
	// Absorbed counts the faults that were kept from this client.
	Absorbed uint64 `json:"absorbed"`
	// Errors counts answers with an error code, the brokers' own included,
	// but for routine ones such as a rebalance.
	Errors      uint64    `json:"errors"`
	LastError   string    `json:"last_error,omitempty"`
	LastErrorAt time.Time `json:"last_error_at,omitzero"`
	// LastSurfaced is when a fault last reached this client.
	LastSurfaced time.Time `json:"last_surfaced,omitzero"`
	// WriteRefused is set from an error that no retry mends, in answer to a write,
	// until a write is seen to succeed. Of Pulsar's only a new producer is seen.
	WriteRefused bool `json:"-"`
	// Troubles are oldest first.
	Troubles []Trouble `json:"-"`
}

func (c *Client) status() ClientStatus {
	status := ClientStatus{
		Identity:         c.Identity(),
		Connected:        c.connected,
		KeepAliveSeconds: time.Duration(c.keepAlive.Load()).Seconds(),
		WriteRefused:     c.writeRefused.Load(),
		Requests:         c.requests.Load(),
		BytesIn:          c.bytesIn.Load(),
		BytesOut:         c.bytesOut.Load(),
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if a := c.account; a != nil {
		status.MemoryBytes, status.WaitsForMemory = a.Requests.Held()+a.Responses.Held(), a.Requests.Waiting() || a.Responses.Waiting()
	}
	status.Topics = make([]string, len(c.topics))
	for i, topic := range c.topics {
		status.Topics[i] = topic.String()
	}
	status.Roles, status.MoreRoles, status.MoreTopics = c.sortedRoles(), c.moreRoles, c.moreTopics
	status.View, status.ViewReason, status.Broker = c.view.String(), c.viewReason.String(), c.broker.String()
	status.Absorbed, status.Errors, status.Troubles = c.absorbed, c.errors, c.ownTroubles()
	for _, t := range c.troubles {
		switch t.Kind {
		case ErrorTrouble:
			status.LastError, status.LastErrorAt = t.Detail, t.Last
		case FaultTrouble:
			status.LastSurfaced = t.Last
		case SlowTrouble:
		}
	}
	return status
}
