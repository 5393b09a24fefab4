package admin

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"culvert/internal/observe"
)

// client sums the connections of one client. Libraries open several, so those
// that come from one host and look alike are taken together. Source then has no
// port.
type client struct {
	observe.ClientStatus
	// Connections counts those that are open. With none, Left says when the last closed.
	Connections int `json:"connections"`
	// Brokers are those that its open connections are relayed to, or else its last were.
	Brokers []string `json:"brokers,omitempty"`

	Health health `json:"health"`
	// Affected is set while Health is a present harm.
	Affected bool `json:"affected"`
	// Reason explains any health but fine. ReasonAt is zero for a harm that lasts.
	Reason   string    `json:"reason,omitempty"`
	ReasonAt time.Time `json:"reason_at,omitzero"`
	// AffectedTopics are the topics that Reason is about.
	AffectedTopics []string `json:"affected_topics,omitempty"`

	// trying is set for a client that has lost its data connection and still looks topics up.
	trying bool
	// replaced is set once all its producers and consumers are back on other connections.
	replaced bool
	// harm is the problem that gives Reason.
	harm *problem
}

func (c *client) name() string { return nameOf(c.Identity) }

func nameOf(who observe.Identity) string { return cmp.Or(who.ID, who.Host(), "unknown") }

// gather makes clients of a listener's connections.
func gather(protocol string, connections []observe.ClientStatus) []*client {
	groups := make(map[observe.Identity]*client)
	var clients, nameless []*client
	for _, connection := range connections {
		c := newClient(connection)
		if protocol == observe.Pulsar && c.ID == "" && len(c.Roles) == 0 {
			nameless = append(nameless, c)
		} else {
			clients = join(groups, clients, c)
		}
	}
	if protocol != observe.Pulsar {
		return clients
	}
	apps := applications(clients)
	for _, c := range nameless {
		apps.markTrying(c)
		if owner := apps.ownerOf(c); owner != nil {
			owner.absorb(c)
		} else {
			clients = join(groups, clients, c)
		}
	}
	for _, c := range clients {
		apps.handOver(c)
	}
	return slices.DeleteFunc(clients, func(c *client) bool { return c.replaced })
}

func newClient(connection observe.ClientStatus) *client {
	c := &client{ClientStatus: connection}
	c.Topics, c.Roles, c.Troubles = slices.Clone(c.Topics), slices.Clone(c.Roles), slices.Clone(c.Troubles)
	if c.Left.IsZero() {
		c.Connections = 1
	}
	if c.Broker != "" {
		c.Brokers = []string{c.Broker}
	}
	return c
}

// join adds c to the client that looks like it, or else to the list.
func join(groups map[observe.Identity]*client, clients []*client, c *client) []*client {
	likeness := c.Identity
	likeness.Source = c.Host()
	if known := groups[likeness]; known != nil {
		known.add(c)
		return clients
	}
	groups[likeness] = c
	return append(clients, c)
}

// add takes in another connection of the same client. Open ones come first.
func (c *client) add(other *client) {
	if other.Connections > 0 || c.Connections == 0 {
		c.Topics, c.MoreTopics = union(c.Topics, other.Topics), c.MoreTopics || other.MoreTopics
		c.Brokers = union(c.Brokers, other.Brokers)
		c.Roles, c.MoreRoles = append(c.Roles, other.Roles...), c.MoreRoles || other.MoreRoles
		slices.SortFunc(c.Roles, observe.Role.Compare)
		c.Roles = slices.Compact(c.Roles)
		c.View, c.ViewReason = cmp.Or(other.View, c.View), cmp.Or(other.ViewReason, c.ViewReason)
	}
	if c.Connections == 0 && other.Left.After(c.Left) {
		c.Left = other.Left
	}
	c.absorb(other)
}

// absorb takes in another connection's figures and troubles.
func (c *client) absorb(other *client) {
	if c.Connections > 0 {
		c.Connections += other.Connections
	}
	c.Source = c.Host()
	c.Requests += other.Requests
	c.BytesIn += other.BytesIn
	c.BytesOut += other.BytesOut
	c.MemoryBytes, c.WaitsForMemory = c.MemoryBytes+other.MemoryBytes, c.WaitsForMemory || other.WaitsForMemory
	c.WriteRefused = c.WriteRefused || other.WriteRefused && other.Connections > 0
	c.Absorbed += other.Absorbed
	c.Errors += other.Errors
	c.Troubles = append(c.Troubles, other.Troubles...)
	if other.LastErrorAt.After(c.LastErrorAt) {
		c.LastError, c.LastErrorAt = other.LastError, other.LastErrorAt
	}
	if other.LastSurfaced.After(c.LastSurfaced) {
		c.LastSurfaced = other.LastSurfaced
	}
}

// union returns the sorted names of both lists, without empty ones.
func union(a, b []string) []string {
	all := append(append([]string{}, a...), b...)
	slices.Sort(all)
	return slices.DeleteFunc(slices.Compact(all), func(name string) bool { return name == "" })
}

// matcher returns a test for the clients that mention search.
func matcher(search string) func(*client) bool {
	whole, part := observe.Shorten(search), strings.ToLower(strings.TrimSpace(search))
	mentions := func(text string) bool { return text == whole || strings.Contains(strings.ToLower(text), part) }
	return func(c *client) bool {
		texts := slices.Concat([]string{c.ID, c.Source, c.Software, c.Principal}, c.Topics, c.AffectedTopics, c.Brokers)
		for _, role := range c.Roles {
			texts = append(texts, role.Name, role.Topic, role.Subscription)
		}
		// A topic that was denied is among no client's own.
		for _, t := range c.Troubles {
			texts = append(texts, t.Topic, t.Role)
		}
		return slices.ContainsFunc(texts, mentions)
	}
}

// maxListed bounds the topics, and the roles, that one client's row carries.
const maxListed = 100

// trim shortens the row's lists, and keeps what is affected or was searched for.
func (c *client) trim(search string) {
	search = strings.ToLower(strings.TrimSpace(search))
	rank := func(topic, text string) int {
		switch {
		case search != "" && strings.Contains(strings.ToLower(text), search):
			return 0
		case slices.Contains(c.AffectedTopics, topic):
			return 1
		}
		return 2
	}
	c.Topics = union(c.Topics, c.AffectedTopics)
	slices.SortStableFunc(c.Topics, func(a, b string) int { return rank(a, a) - rank(b, b) })
	roleRank := func(r observe.Role) int { return rank(r.Topic, r.Name+"\n"+r.Topic+"\n"+r.Subscription) }
	slices.SortStableFunc(c.Roles, func(a, b observe.Role) int { return roleRank(a) - roleRank(b) })
	c.MoreTopics, c.MoreRoles = c.MoreTopics || len(c.Topics) > maxListed, c.MoreRoles || len(c.Roles) > maxListed
	c.Topics, c.Roles, c.AffectedTopics = first(c.Topics, maxListed), first(c.Roles, maxListed), first(c.AffectedTopics, maxListed)
}

func first[T any](list []T, n int) []T { return list[:min(len(list), n)] }
