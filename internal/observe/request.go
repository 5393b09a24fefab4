package observe

import (
	"cmp"
	"context"
	"fmt"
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
	// Topic, and the name of a Pulsar producer or consumer in Role, say what Code
	// is about, where that is known.
	Topic, Role string
	// Detail may be nil.
	Detail *Detail
}

// Request counts one request of the client under its API, and logs it at
// debug level.
func (c *Client) Request(r Request) {
	l := c.listener
	c.requests.Add(1)
	l.requests.get(r.API, maxAPIs).add(r)
	c.noteError(r)
	if c.WantsDetail() {
		c.reportDetail(r)
	}
	if l.log != nil && l.log.Enabled(context.Background(), slog.LevelDebug) {
		who := c.Identity()
		l.log.Debug("request", "client", who.Source, "client_id", who.ID, "api", r.API, "version", r.Version,
			"route", routeName(r.Broker), "took", r.Duration, "outcome", l.codeName(r.Code))
	}
}

// Error counts an error in answer to a request that is not counted itself, as
// Pulsar's SEND is not.
func (c *Client) Error(r Request) {
	c.listener.requests.get(r.API, maxAPIs).errors.get(r.Code, maxCodes).Add(1)
	c.noteError(r)
	if c.WantsDetail() {
		c.reportDetail(r)
	}
}

func isWrite(api string) bool { return api == "Produce" || api == "SEND" || api == "PRODUCER" }

func (c *Client) noteError(r Request) {
	if r.Code == 0 && c.writeRefused.Load() && isWrite(r.API) {
		c.writeRefused.Store(false)
	}
	if r.Code == 0 || c.listener.routine(r) {
		return
	}
	if isWrite(r.API) && !c.listener.retriable(r.Code) {
		c.writeRefused.Store(true)
	}
	name := c.listener.codeName(r.Code)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.errors++
	c.suffer(Trouble{
		Kind: ErrorTrouble, Error: name, Retriable: c.listener.retriable(r.Code),
		Topic: keep(r.Topic), Role: keep(r.Role), Detail: r.API + ": " + name,
	})
}

// Part counts one exchange with one broker under its API and that broker. It is
// called for every part of a request, also when there is only one.
func (c *Client) Part(r Request) {
	c.listener.parts.get(route{r.API, r.Broker}, maxRoutes).add(r)
	if r.Duration > Slow && r.Broker >= 0 {
		c.noteSlow(strconv.Itoa(int(r.Broker)), r)
	}
}

// PartAt is Part for a broker whose Broker.ID is no number.
func (c *Client) PartAt(broker string, r Request) {
	c.listener.namedParts.get(namedRoute{r.API, broker}, maxRoutes).add(r)
	if r.Duration > Slow {
		c.noteSlow(broker, r)
	}
}

func (c *Client) noteSlow(broker string, r Request) {
	if WaitsByDesign(r.API) {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.suffer(Trouble{Kind: SlowTrouble, Broker: broker, Detail: fmt.Sprintf("%s took %.2f s at broker %s", r.API, r.Duration.Seconds(), broker)})
}

type route struct {
	api    string
	broker int32
}

type namedRoute struct{ api, broker string }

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
	sums    [len(Bounds) + 1]atomic.Int64
	errors  table[int16, atomic.Uint64]
}

func (s *series) add(r Request) {
	bucket := bucketOf(r.Duration)
	s.buckets[bucket].Add(1)
	s.sums[bucket].Add(int64(r.Duration))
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
	for r, s := range l.namedParts.all() {
		all = append(all, l.stats(s, r.api, r.broker))
	}
	overflow := &l.parts.overflow
	if len(l.namedParts.all()) > 0 { // A listener's brokers have numbers or names, never both.
		overflow = &l.namedParts.overflow
	}
	return sorted(all, l.stats(overflow, Other, Other))
}

func (l *Listener) stats(s *series, api, broker string) Stats {
	stats := Stats{API: api, Broker: broker, Errors: make(map[string]uint64)}
	for i := range s.buckets {
		stats.Latency.Buckets[i] = s.buckets[i].Load()
		stats.Latency.Sums[i] = time.Duration(s.sums[i].Load())
	}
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
