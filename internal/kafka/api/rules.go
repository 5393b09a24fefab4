package api

import (
	"cmp"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/wire"
)

// rules declares an API that is decoded with kmsg. The fields that it shares
// with Descriptor and Item mean the same here. The functions are optional.
type rules struct {
	Max        int16
	Route      Route
	Down       Down
	ReadOnly   Policy
	Repeatable Condition
	Write      bool
	Barrier    bool
	Physical   bool
	Note       string

	RefusalProvesNothing bool

	Layout layout
	Strip  func(kmsg.Request)
	// Times returns the Outline's Wait and Timeout. By default a broker may wait
	// for the request's timeout, if it has one.
	Times func(kmsg.Request) (wait, timeout time.Duration)
	// Refine completes a response that Culvert has made up from an error code.
	// An error closes the connection instead.
	Refine func(a Answer, code int16) error
}

// define registers an API.
func define(key kmsg.Key, r rules) *Descriptor { //nolint:unparam // a result lets a declaration call it
	return register(Descriptor{
		Key: key.Int16(), Max: r.Max, Route: r.Route, Down: r.Down, Barrier: r.Barrier,
		Physical: r.Physical, Urgent: r.Route == Group,
		ReadOnly: r.ReadOnly, Repeatable: r.Repeatable, Split: r.Layout.unit, Note: r.Note,
		Strip: r.Strip, Plan: r.plan, layout: &r.Layout,
	})
}

func (r *rules) plan(req *Request) (Plan, error) {
	c := call{rules: r, view: req.Client.View, request: req.Decoded, bytes: req.Frame.Len(), layout: r.Layout.of(req.Version)}
	if r.Times != nil {
		c.outline.Wait, c.outline.Timeout = r.Times(c.request)
	} else if timed, ok := c.request.(kmsg.TimeoutRequest); ok {
		c.outline.Wait = wire.Millis(timed.Timeout())
	}
	switch judge := c.view.Judge(req.Key); {
	case req.Refusal.Code != 0:
		return &wholePlan{call: c, failure: req.Refusal}, nil
	case r.Route == All || r.Route == Meant:
		return planListing(c, c.view.Addressees(c.request)), nil
	case c.layout.unit != "" || judge != nil:
		return planSplit(c, judge), nil
	default:
		return planWhole(c, c.target()), nil
	}
}

// Condition is a test on a request, with the words for it.
type Condition struct {
	Text  string
	Holds func(kmsg.Request) bool
}

var (
	always = Condition{"yes", func(kmsg.Request) bool { return true }}
	never  = Condition{"no", func(kmsg.Request) bool { return false }}
)

func when[R kmsg.Request](text string, holds func(R) bool) Condition {
	return Condition{text, func(req kmsg.Request) bool { return holds(req.(R)) }}
}

// Policy tells when a read-only listener refuses a request, and with which code.
type Policy struct {
	When Condition
	Code int16
}

var allowed = Policy{When: never}

func refused(with *kerr.Error) Policy { return Policy{always, with.Code} }

func refusedIf[R kmsg.Request](with *kerr.Error, text string, holds func(R) bool) Policy {
	return Policy{when(text, holds), with.Code}
}

// Clients retry these codes, and each API has those that its clients expect. A
// write that may have happened is never said to have reached the wrong broker.
var (
	noAnswer      = down(kerr.RequestTimedOut, nil)
	noLeader      = down(kerr.NotLeaderForPartition, nil)
	noCoordinator = down(kerr.NotCoordinator, nil)
	noController  = down(kerr.NotController, kerr.RequestTimedOut)
)

// down makes a Down, with one code for both cases when ambiguous is nil.
func down(unsent, ambiguous *kerr.Error) Down {
	return Down{Unsent: unsent.Code, Ambiguous: cmp.Or(ambiguous, unsent).Code}
}
