package admin

import (
	"math"
	"slices"
	"sync"
	"time"

	"culvert/internal/observe"
)

const (
	sampleEvery = time.Second
	// plotPoints is the length of the plots, and rateSamples the number of
	// samples that a current figure is averaged over.
	plotPoints  = 300
	rateSamples = 5
)

// watch is a listener and its recent past.
type watch struct {
	*observe.Listener

	mu       sync.Mutex
	readings []reading // oldest first, never empty
	points   []point   // oldest first
}

func newWatch(listener *observe.Listener) *watch {
	return &watch{Listener: listener, readings: []reading{read(listener)}}
}

func (w *watch) sample() {
	now := read(w.Listener)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.points = push(w.points, now.since(w.readings[len(w.readings)-1]), plotPoints)
	w.readings = push(w.readings, now, rateSamples+1)
}

// past returns the plots, and the two readings that current figures lie between.
func (w *watch) past() (points []point, from, to reading) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.points), w.readings[0], w.readings[len(w.readings)-1]
}

func push[T any](queue []T, value T, limit int) []T {
	if len(queue) == limit {
		queue = slices.Delete(queue, 0, 1)
	}
	return append(queue, value)
}

// reading holds a listener's totals at one moment.
type reading struct {
	at                 time.Time
	traffic            observe.Traffic
	clients            work
	brokers            map[string]work
	absorbed, surfaced uint64
}

type work struct {
	requests uint64
	latency  observe.Histogram
}

func (w work) plus(stats observe.Stats) work {
	w.requests += stats.Latency.Count()
	if !observe.WaitsByDesign(stats.API) {
		w.latency = w.latency.Plus(stats.Latency)
	}
	return w
}

func read(listener *observe.Listener) reading {
	r := reading{at: time.Now(), traffic: listener.Traffic(), brokers: make(map[string]work)}
	for _, stats := range listener.Requests() {
		r.clients = r.clients.plus(stats)
	}
	for _, stats := range listener.Parts() {
		r.brokers[stats.Broker] = r.brokers[stats.Broker].plus(stats)
	}
	r.absorbed, r.surfaced = tally(listener.FaultCounts())
	return r
}

func tally(counts [observe.FaultKinds]uint64) (absorbed, surfaced uint64) {
	for kind := range observe.FaultKinds {
		switch outcomeOf(kind) {
		case outcomeAbsorbed:
			absorbed += counts[kind]
		case outcomeSurfaced:
			surfaced += counts[kind]
		}
	}
	return absorbed, surfaced
}

// load is the work between two readings. Latency is zero where none was timed.
type load struct {
	RequestsPerSecond float64 `json:"requests_per_second"`
	P50Seconds        float64 `json:"p50_seconds,omitempty"`
	P99Seconds        float64 `json:"p99_seconds,omitempty"`
}

func (w work) since(earlier work, elapsed time.Duration) load {
	latency := w.latency.Since(earlier.latency)
	return load{
		RequestsPerSecond: perSecond(w.requests-earlier.requests, elapsed),
		P50Seconds:        latency.Quantile(0.5).Round(time.Microsecond).Seconds(),
		P99Seconds:        latency.Quantile(0.99).Round(time.Microsecond).Seconds(),
	}
}

// point is what a listener did between two readings.
type point struct {
	// At is the time of the later reading, in Unix seconds.
	At int64 `json:"at"`
	load
	BytesInPerSecond  float64 `json:"bytes_in_per_second"`
	BytesOutPerSecond float64 `json:"bytes_out_per_second"`
	Absorbed          uint64  `json:"absorbed,omitempty"`
	Surfaced          uint64  `json:"surfaced,omitempty"`
}

func (r reading) since(earlier reading) point {
	elapsed := r.at.Sub(earlier.at)
	return point{
		At:                r.at.Unix(),
		load:              r.clients.since(earlier.clients, elapsed),
		BytesInPerSecond:  perSecond(r.traffic.BytesIn-earlier.traffic.BytesIn, elapsed),
		BytesOutPerSecond: perSecond(r.traffic.BytesOut-earlier.traffic.BytesOut, elapsed),
		Absorbed:          r.absorbed - earlier.absorbed,
		Surfaced:          r.surfaced - earlier.surfaced,
	}
}

// perSecond rounds to a tenth, which keeps the JSON short.
func perSecond(count uint64, elapsed time.Duration) float64 {
	if elapsed <= 0 {
		return 0
	}
	return math.Round(float64(count)/elapsed.Seconds()*10) / 10
}
