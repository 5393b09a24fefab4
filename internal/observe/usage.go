package observe

import (
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// usageKept is how long a series that counts nothing keeps its place. Without
// an end, clients with random ids would in time take all places for good.
const usageKept = time.Hour

// UsageOptions choose the labels of the usage metrics. With none, they are off.
type UsageOptions struct {
	Principal, ClientID, Topic bool
	// MaxSeries bounds the combinations of labels. Any more are counted under Other.
	MaxSeries int
}

// UsageLabels are the labels of one series. Those that were not chosen are empty.
type UsageLabels struct{ Principal, ClientID, Topic string }

// Usage is what has been counted under one combination of labels. The bytes of
// whole connections stand in the series without a topic.
type Usage struct {
	UsageLabels
	Requests, Errors              uint64
	BytesIn, BytesOut             uint64
	RecordBytesIn, RecordBytesOut uint64
}

type usageTable struct {
	options UsageOptions
	series  sync.Map // It maps UsageLabels to *usageSeries.

	mu   sync.Mutex // It is held to add or remove a series.
	size atomic.Int64
}

type usageSeries struct {
	requests, errors, bytesIn, bytesOut, recordBytesIn, recordBytesOut atomic.Uint64

	usedAt atomic.Int64 // This is in Unix seconds.
}

// SetUsage turns the usage metrics on or off. They start afresh if the options change.
func (l *Listener) SetUsage(options UsageOptions) {
	switch current := l.usage.Load(); {
	case !options.Principal && !options.ClientID && !options.Topic:
		l.usage.Store(nil)
	case current == nil || current.options != options:
		for _, c := range l.open() {
			c.uncountedBytes() // What came before belongs to no series.
		}
		l.usage.Store(&usageTable{options: options})
	}
}

// labels keeps the chosen ones, as the valid UTF-8 that a label must be.
func (u *usageTable) labels(principal, clientID, topic string) UsageLabels {
	label := func(chosen bool, text string) string {
		if !chosen {
			return ""
		}
		return strings.ToValidUTF8(Shorten(text), "\uFFFD")
	}
	return UsageLabels{label(u.options.Principal, principal), label(u.options.ClientID, clientID), label(u.options.Topic, topic)}
}

func (u *usageTable) get(who Identity, topic string) *usageSeries {
	labels := u.labels(who.Principal, who.ID, topic)
	found, known := u.series.Load(labels)
	if !known {
		found = u.add(labels)
	}
	s := found.(*usageSeries)
	s.usedAt.Store(time.Now().Unix())
	return s
}

func (u *usageTable) add(labels UsageLabels) any {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.size.Load() >= int64(u.options.MaxSeries) {
		// Bytes of connections have no topic, and under two series they would be exported twice.
		topic := Other
		if labels.Topic == "" {
			topic = ""
		}
		labels = u.labels(Other, Other, topic)
	}
	labels = UsageLabels{strings.Clone(labels.Principal), strings.Clone(labels.ClientID), strings.Clone(labels.Topic)}
	fresh := new(usageSeries)
	fresh.usedAt.Store(time.Now().Unix())
	found, known := u.series.LoadOrStore(labels, fresh)
	if !known {
		u.size.Add(1)
	}
	return found
}

// addRequest counts a request once under each topic whose records it carries or
// asks for. Any other counts under the topic that its answer is about, or none.
func (u *usageTable) addRequest(a *Access, about string, failed bool) {
	records := a.Records
	if len(records) == 0 {
		records = map[string]int{about: 0}
	}
	counted := map[*usageSeries]bool{}
	for topic, bytes := range records {
		s := u.get(a.Identity, topic)
		if a.API == "Produce" {
			s.recordBytesIn.Add(uint64(bytes))
		} else {
			s.recordBytesOut.Add(uint64(bytes))
		}
		if !counted[s] {
			counted[s] = true
			s.requests.Add(1)
		}
	}
	if failed {
		u.get(a.Identity, about).errors.Add(1)
	}
}

// addBytes counts a connection's latest bytes. That is done when they are asked
// for and when it closes, so that the path of a message has no part in it.
func (u *usageTable) addBytes(c *Client) {
	if in, out := c.uncountedBytes(); in > 0 || out > 0 {
		s := u.get(c.Identity(), "")
		s.bytesIn.Add(in)
		s.bytesOut.Add(out)
	}
}

// uncountedBytes returns the connection's bytes since the previous call.
func (c *Client) uncountedBytes() (in, out uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	in, out = c.bytesIn.Load()-c.countedIn, c.bytesOut.Load()-c.countedOut
	c.countedIn, c.countedOut = c.countedIn+in, c.countedOut+out
	return in, out
}

// Usage returns the series of the usage metrics, and drops those that have long
// counted nothing.
func (l *Listener) Usage() []Usage {
	u := l.usage.Load()
	if u == nil {
		return nil
	}
	for _, c := range l.open() {
		u.addBytes(c)
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	var all []Usage
	for labels, found := range u.series.Range {
		s := found.(*usageSeries)
		if time.Since(time.Unix(s.usedAt.Load(), 0)) > usageKept {
			u.series.Delete(labels)
			u.size.Add(-1)
			continue
		}
		all = append(all, Usage{
			labels.(UsageLabels), s.requests.Load(), s.errors.Load(),
			s.bytesIn.Load(), s.bytesOut.Load(), s.recordBytesIn.Load(), s.recordBytesOut.Load(),
		})
	}
	return all
}
