// Package keepalive chooses the keep-alive interval of a connection, and
// finds out by that interval whether its peer still lives.
package keepalive

import (
	"cmp"
	"net/netip"
	"regexp"
	"time"

	"culvert/internal/pulsar/wire"
)

// The intervals that apply where a Policy leaves them zero.
const (
	DefaultInterval = 30 * time.Second
	DefaultShortest = time.Second
	DefaultLongest  = 10 * time.Minute
)

// Policy holds the operator's rules. The zero value has none.
type Policy struct {
	// Min and Max clamp every interval, whatever its source.
	Min, Max time.Duration
	// Roles, Networks and Listener apply in this order to a client that states
	// no interval. Among networks the narrowest wins.
	Roles    map[string]time.Duration
	Networks map[netip.Prefix]time.Duration
	Listener time.Duration
}

var versionSuffix = regexp.MustCompile(`keepalive=([0-9.]+[a-z]*(?:[0-9.]+[a-z]+)*)`)

// Choose returns the interval for a client, and whether anybody stated it. If
// nobody did, the client's Cadence may replace it.
func (p Policy) Choose(connect wire.Message, role string, source netip.Addr) (interval time.Duration, stated bool) {
	for _, interval := range []time.Duration{
		fromConnect(connect),
		p.Roles[role],
		p.forNetwork(source),
		p.Listener,
	} {
		if interval > 0 {
			return p.Clamp(interval), true
		}
	}
	return p.Clamp(DefaultInterval), false
}

// Own returns the interval that a client states, or else the default of all clients.
func Own(connect wire.Message) time.Duration { return cmp.Or(fromConnect(connect), DefaultInterval) }

func fromConnect(connect wire.Message) time.Duration {
	if seconds := int32(connect.Uint(wire.ConnectKeepAlive)); seconds > 0 {
		return time.Duration(seconds) * time.Second
	}
	return fromVersion(connect.Text(wire.ConnectClientVersion))
}

// Clamp brings an interval into the operator's range.
func (p Policy) Clamp(interval time.Duration) time.Duration {
	return min(max(interval, cmp.Or(p.Min, DefaultShortest)), cmp.Or(p.Max, DefaultLongest))
}

// fromVersion reads "keepalive=10s". A bare number means seconds, as in field 11.
func fromVersion(clientVersion string) time.Duration {
	match := versionSuffix.FindStringSubmatch(clientVersion)
	if match == nil {
		return 0
	}
	interval, err := time.ParseDuration(match[1])
	if err != nil {
		interval, _ = time.ParseDuration(match[1] + "s") // If this fails too, it gives zero, which counts as absent.
	}
	return interval
}

func (p Policy) forNetwork(source netip.Addr) (interval time.Duration) {
	narrowest := -1
	for network, rule := range p.Networks {
		if network.Bits() > narrowest && network.Contains(source.Unmap()) {
			narrowest, interval = network.Bits(), rule
		}
	}
	return interval
}

// Cadence infers a client's interval from its pings, which all clients send
// whether they are busy or idle.
type Cadence struct {
	last   time.Time
	gap    time.Duration
	pauses int64
}

// Ping records a PING, with the count of pauses in our reading so far. It
// returns the interval once two successive gaps agree within a tenth.
func (c *Cadence) Ping(now time.Time, pauses int64) (time.Duration, bool) {
	const grain = 100 * time.Millisecond // Pings that come in a burst round to zero.
	previous, gap := c.gap, now.Sub(c.last)
	if c.last.IsZero() || pauses != c.pauses {
		gap = 0
	}
	*c = Cadence{last: now, gap: gap, pauses: pauses}
	interval := ((previous + gap) / 2).Round(grain)
	return interval, interval > 0 && (gap-previous).Abs() <= previous/10
}
