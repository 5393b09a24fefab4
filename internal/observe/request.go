package observe

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"strconv"
	"sync/atomic"
	"time"
)

// Values of Request.Broker for a request that did not go to exactly one broker.
const (
	NoBroker    int32 = -1 // answered by Culvert
	ManyBrokers int32 = -2 // split
)

// Bounds on metric labels. What lies beyond them is counted under Other.
const (
	maxAPIs   = 128
	maxRoutes = 2048 // pairs of API and broker
	maxCodes  = 32   // for one API or route
)

// Other labels the counts that found no room under a label of their own.
const Other = "other"

// Request is a finished request.
type Request struct {
	// API becomes a label, so it comes from a fixed set and never from the client.
	API     string
	Version int16
	// Broker is a real broker's id, NoBroker or ManyBrokers.
	Broker   int32
	Duration time.Duration
	// Code is the first error code in the answer. Zero means success, so Pulsar's
	// UnknownError is -1.
	Code int16
}

// Request counts one request of the client under its API, and logs it at
// debug level.
func (c *Client) Request(r Request) {
	l := c.listener
	c.requests.Add(1)
	l.requests.get(r.API, maxAPIs).add(r)
	if r.Code != 0 && !l.routine(r) {
		c.mu.Lock()
		c.errors++
		c.lastError = failure{at: time.Now(), api: r.API, code: r.Code}
		c.mu.Unlock()
	}
	if l.log != nil && l.log.Enabled(context.Background(), slog.LevelDebug) {
		who := c.identity()
		l.log.Debug("request", "client", who.Source, "client_id", who.ID, "api", r.API, "version", r.Version,
			"route", routeName(r.Broker), "took", r.Duration, "outcome", l.codeName(r.Code))
	}
}

// Part counts one exchange with one broker under its API and that broker. It is
// called for every part of a request, also when there is only one.
func (c *Client) Part(r Request) {
	c.listener.parts.get(route{r.API, r.Broker}, maxRoutes).add(r)
}

type route struct {
	api    string
	broker int32
}

func routeName(broker int32) string {
	switch broker {
	case NoBroker:
		return "local"
	case ManyBrokers:
		return "split"
	}
	return "broker-" + strconv.Itoa(int(broker))
}

type series struct {
	buckets [len(Bounds) + 1]atomic.Uint64
	sum     atomic.Int64
	errors  table[int16, atomic.Uint64]
}

func (s *series) add(r Request) {
	s.buckets[bucketOf(r.Duration)].Add(1)
	s.sum.Add(int64(r.Duration))
	if r.Code != 0 {
		s.errors.get(r.Code, maxCodes).Add(1)
	}
}

// Stats are the totals of one API, or of one API on one broker.
type Stats struct {
	API string
	// Broker is empty in the totals of whole requests.
	Broker  string
	Latency Histogram
	// Errors counts by the error's name.
	Errors map[string]uint64
}

// Requests returns the totals of client requests, by API.
func (l *Listener) Requests() []Stats {
	var all []Stats
	for api, s := range l.requests.all() {
		all = append(all, l.stats(s, api, ""))
	}
	return sorted(all, l.stats(&l.requests.overflow, Other, ""))
}

// Parts returns the totals of exchanges with brokers, by API and broker.
func (l *Listener) Parts() []Stats {
	var all []Stats
	for r, s := range l.parts.all() {
		broker := "seed" // reached before the cluster had told its id
		if r.broker >= 0 {
			broker = strconv.Itoa(int(r.broker))
		}
		all = append(all, l.stats(s, r.api, broker))
	}
	return sorted(all, l.stats(&l.parts.overflow, Other, Other))
}

func (l *Listener) stats(s *series, api, broker string) Stats {
	stats := Stats{API: api, Broker: broker, Errors: make(map[string]uint64)}
	for i := range s.buckets {
		stats.Latency.Buckets[i] = s.buckets[i].Load()
	}
	stats.Latency.Sum = time.Duration(s.sum.Load())
	for code, count := range s.errors.all() {
		stats.Errors[l.codeName(code)] = count.Load()
	}
	if count := s.errors.overflow.Load(); count > 0 {
		stats.Errors[Other] = count
	}
	return stats
}

func sorted(all []Stats, overflow Stats) []Stats {
	slices.SortFunc(all, func(a, b Stats) int {
		return cmp.Or(cmp.Compare(a.API, b.API), cmp.Compare(a.Broker, b.Broker))
	})
	if overflow.Latency.Count() > 0 {
		all = append(all, overflow)
	}
	return all
}
