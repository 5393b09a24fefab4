package observe

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// maxRoles bounds the roles remembered for one connection.
const maxRoles = 1000

// Handle names a producer or a consumer within its connection.
type Handle struct {
	Consumer bool
	ID       uint64
}

// Role is one producer or consumer on a Pulsar connection.
type Role struct {
	Name  string `json:"name"`
	Topic string `json:"topic"`
	// Subscription is empty for a producer.
	Subscription string `json:"subscription,omitempty"`
	// Broker is that of its connection, unless SetRole is given another.
	Broker string `json:"broker"`
}

// Compare orders roles by name first. It finds them equal on any broker.
func (r Role) Compare(other Role) int {
	return cmp.Or(cmp.Compare(r.Name, other.Name), cmp.Compare(r.Topic, other.Topic), cmp.Compare(r.Subscription, other.Subscription))
}

// SetRole records what the client has opened under a handle.
func (c *Client) SetRole(handle Handle, role Role) {
	c.Topic(role.Topic)
	c.mu.Lock()
	defer c.mu.Unlock()
	role = Role{keep(role.Name), keep(role.Topic), keep(role.Subscription), cmp.Or(role.Broker, c.broker.String())}
	if c.roles == nil {
		c.roles = map[Handle]Role{}
	}
	if _, known := c.roles[handle]; known || len(c.roles) < maxRoles {
		c.roles[handle] = role
	} else {
		c.moreRoles = true
	}
}

// Role returns what is open under a handle, or the zero Role.
func (c *Client) Role(handle Handle) Role {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.roles[handle]
}

// DropRole records that a handle was closed. A connection that has lost its
// last role keeps that one's name.
func (c *Client) DropRole(handle Handle) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.id = share(cmp.Or(c.roles[handle].Name, c.id.String()))
	delete(c.roles, handle)
}

// sortedRoles needs c.mu.
func (c *Client) sortedRoles() []Role {
	return slices.Compact(slices.SortedFunc(maps.Values(c.roles), Role.Compare))
}

// NameOf lists the names of sorted roles, as a connection's ID does.
func NameOf(roles []Role) string {
	var names []string
	for _, role := range roles {
		if role.Name != "" {
			names = append(names, role.Name)
		}
	}
	return Shorten(strings.Join(slices.Compact(names), ", "))
}

func keep(name string) string { return strings.Clone(Shorten(name)) }
