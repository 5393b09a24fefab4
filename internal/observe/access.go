package observe

import (
	"cmp"
	"slices"
	"time"

	"culvert/internal/rule"
)

// Detail is what only the access log and the usage metrics ask about a request.
// A proxy gathers it while Client.WantsDetail is true.
type Detail struct {
	// Topics, Groups and Brokers may hold repeats and empty names.
	Topics, Groups, Brokers []string
	// Records holds the bytes of records that were written or read, by topic.
	Records map[string]int
	// BytesIn is the size of the request, and BytesOut that of its answer.
	BytesIn, BytesOut int
	// Change marks a request that changes the cluster, which a write of records does not.
	Change bool
	// Refused marks one of which Culvert has refused a part, which need not have given its first error.
	Refused bool
	// Rule is the text of the rule that acted on the request.
	Rule string
	// Unanswered, if set, says what the client got in place of an answer.
	Unanswered string
}

// AddRecords counts bytes of records under a topic.
func (d *Detail) AddRecords(topic string, bytes int) {
	if d.Records == nil {
		d.Records = map[string]int{}
	}
	d.Records[topic] += bytes
}

// Access is a finished request, or a connection's refusal. Its lists are sorted
// and hold each name once. It is valid until the function that gets it returns.
type Access struct {
	Identity
	Detail
	Subject rule.Subject
	// API is empty for a connection's refusal.
	API      string
	Version  int16
	Duration time.Duration
	// Outcome is "ok", the name of an error code or of a FaultKind, or Unanswered.
	Outcome string
	// Cause is the detail of a connection's refusal.
	Cause string
}

// SetAccessLog names the function that gets each Access, on the goroutine of its
// client. It must not block. Nil ends that.
func (l *Listener) SetAccessLog(log func(*Access)) {
	if log == nil {
		l.accessLog.Store(nil)
	} else {
		l.accessLog.Store(&log)
	}
}

// WantsDetail reports whether anybody would read a Request's Detail.
func (c *Client) WantsDetail() bool {
	return c.listener.accessLog.Load() != nil || c.listener.usage.Load() != nil
}

// reportDetail gives a request to the access log and the usage metrics.
func (c *Client) reportDetail(r Request) {
	l := c.listener
	a := &Access{Identity: c.Identity(), Subject: c.Subject(), API: r.API, Version: r.Version, Duration: r.Duration}
	if r.Detail != nil {
		a.Detail = *r.Detail
	}
	a.ID = cmp.Or(r.Role, a.ID)
	a.Outcome = cmp.Or(a.Unanswered, l.codeName(r.Code))
	a.Topics, a.Groups, a.Brokers = distinct(a.Topics, r.Topic), distinct(a.Groups, ""), distinct(a.Brokers, c.Broker())
	if u := l.usage.Load(); u != nil {
		u.addRequest(a, r.Topic, r.Code != 0 && !l.routine(r))
	}
	if log := l.accessLog.Load(); log != nil {
		(*log)(a)
	}
}

// reportRefusal gives the access log a fault that turned a connection away.
func (c *Client) reportRefusal(f Fault, who Identity) {
	if log := c.listener.accessLog.Load(); log != nil && (f.Kind == LoginRefused || f.Kind == ConnectionRefused || f.Kind == BadInput) {
		(*log)(&Access{Identity: who, Subject: c.Subject(), Outcome: f.Kind.String(), Cause: f.Detail})
	}
}

func distinct(names []string, another string) []string {
	names = append(slices.Clone(names), another)
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" })
}
