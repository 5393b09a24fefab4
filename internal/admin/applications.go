package admin

import (
	"slices"

	"culvert/internal/observe"
)

// application is all that tells which Pulsar connections may share a process:
// the protocol has no client id.
type application struct{ host, software string }

// applicationClients holds the clients that have producers or consumers.
type applicationClients map[application][]*client

func applicationOf(c *client) application { return application{c.Host(), c.Software} }

func applications(clients []*client) applicationClients {
	apps := applicationClients{}
	for _, c := range clients {
		apps[applicationOf(c)] = append(apps[applicationOf(c)], c)
	}
	return apps
}

// ownerOf returns the client that a connection without producers or consumers
// belongs to: one for lookups, or one that never reached its broker. A trouble
// that cannot be tied to a client keeps a row of its own, and so stains none.
func (apps applicationClients) ownerOf(nameless *client) *client {
	var fallback *client
	for _, c := range apps[applicationOf(nameless)] {
		if nameless.Principal != "" && nameless.Principal != c.Principal {
			continue
		}
		foreign := func(t observe.Trouble) bool {
			return t.Kind != observe.SlowTrouble && !c.uses(t.Topic) && !slices.Contains(c.Brokers, t.Broker)
		}
		switch {
		case slices.ContainsFunc(nameless.Troubles, foreign):
		case len(nameless.Troubles) > 0 || slices.ContainsFunc(nameless.Topics, c.uses):
			return c
		case fallback == nil && c.Connections > 0:
			fallback = c
		}
	}
	return fallback
}

// markTrying finds the clients whose topics an open connection has looked up.
func (apps applicationClients) markTrying(nameless *client) {
	for _, c := range apps[applicationOf(nameless)] {
		c.trying = c.trying || c.Connections == 0 && nameless.Connections > 0 && slices.ContainsFunc(nameless.Topics, c.uses)
	}
}

// handOver takes from a departed client the producers and consumers that have
// come back on another connection, and gives that one their history.
func (apps applicationClients) handOver(gone *client) {
	if gone.Connections > 0 || len(gone.Roles) == 0 {
		return
	}
	for _, heir := range apps[applicationOf(gone)] {
		if heir.Connections == 0 {
			continue
		}
		before := len(gone.Roles)
		gone.Roles = slices.DeleteFunc(gone.Roles, func(r observe.Role) bool {
			_, back := slices.BinarySearchFunc(heir.Roles, r, observe.Role.Compare)
			return back
		})
		if len(gone.Roles) < before {
			heir.Troubles = append(heir.Troubles, gone.Troubles...)
		}
	}
	gone.ID, gone.replaced = observe.NameOf(gone.Roles), len(gone.Roles) == 0
}

func (c *client) uses(topic string) bool {
	_, found := slices.BinarySearch(c.Topics, topic)
	return found
}
