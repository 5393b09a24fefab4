package admin

import (
	"cmp"
	"net"
	"slices"
	"strings"

	"culvert/internal/observe"
)

// maxTopics bounds the topics listed for one client.
const maxTopics = 32

// clientStatus sums the connections of one client. Libraries open several, so
// those that come from one host and look alike are taken together. Source then
// has no port.
type clientStatus struct {
	observe.ClientStatus
	Connections int `json:"connections"`
	// Affected is set while a fault has lately reached the client.
	Affected bool `json:"affected"`
}

// findClients returns the clients that mention search, those in trouble first.
// The connections are oldest first.
func findClients(connections []observe.ClientStatus, search string) []*clientStatus {
	search = strings.ToLower(strings.TrimSpace(search))
	mentions := func(text string) bool { return strings.Contains(strings.ToLower(text), search) }
	type likeness struct {
		observe.Identity
		keepAlive float64
	}
	groups := make(map[likeness]*clientStatus)
	found := []*clientStatus{}
	for _, c := range connections {
		if !slices.ContainsFunc([]string{c.ID, c.Source, c.Software, c.Principal}, mentions) && !slices.ContainsFunc(c.Topics, mentions) {
			continue
		}
		key := likeness{c.Identity, c.KeepAliveSeconds}
		key.Source, _, _ = net.SplitHostPort(c.Source)
		client := groups[key]
		if client == nil {
			client = &clientStatus{ClientStatus: c}
			groups[key], found = client, append(found, client)
		} else {
			client.Source = key.Source
			client.add(c)
		}
		client.Connections++
		client.Affected = recent(client.LastSurfaced)
	}
	slices.SortStableFunc(found, func(a, b *clientStatus) int {
		return cmp.Or(cmp.Compare(b.trouble(), a.trouble()), cmp.Compare(a.ID, b.ID))
	})
	return found
}

func (c *clientStatus) add(other observe.ClientStatus) {
	c.Requests += other.Requests
	c.BytesIn += other.BytesIn
	c.BytesOut += other.BytesOut
	c.Absorbed += other.Absorbed
	c.Errors += other.Errors
	if other.LastErrorAt.After(c.LastErrorAt) {
		c.LastError, c.LastErrorAt = other.LastError, other.LastErrorAt
	}
	if other.LastSurfaced.After(c.LastSurfaced) {
		c.LastSurfaced = other.LastSurfaced
	}
	c.Topics = append(c.Topics, other.Topics...)
	slices.Sort(c.Topics)
	c.Topics = slices.Compact(c.Topics)
	c.MoreTopics = c.MoreTopics || other.MoreTopics || len(c.Topics) > maxTopics
	c.Topics = c.Topics[:min(len(c.Topics), maxTopics)]
}

func (c *clientStatus) trouble() int {
	switch {
	case c.Affected:
		return 2
	case recent(c.LastErrorAt):
		return 1
	}
	return 0
}
