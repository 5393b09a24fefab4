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
	Note       string

	Layout layout
	// Wait is how long a broker may hold the request. The default is the
	// request's timeout, if it has one.
	Wait func(kmsg.Request) time.Duration
	// Judge routes or refuses one entry of the request, given as a pointer.
	Judge func(env *Env, entry any) (Target, failure)
	// Prepare returns the request that goes to a target. It must leave the
	// client's request as it is.
	Prepare func(env *Env, to Target, req kmsg.Request) kmsg.Request
	// Rewrite edits a broker's response. An error counts as a lost answer.
	Rewrite func(exchange) error
	// Refine completes a response that Culvert has made up from an error code.
	// An error closes the connection instead.
	Refine func(x exchange, code int16) error
}

// exchange is a request, as the client put it, with its response.
type exchange struct {
	*Env
	broker   int32
	request  kmsg.Request
	response kmsg.Response
}

// define registers an API.
func define(key kmsg.Key, r rules) *Descriptor { //nolint:unparam // a result lets a declaration call it
	return register(Descriptor{
		Key: key.Int16(), Max: r.Max, Route: r.Route, Down: r.Down, Barrier: r.Barrier,
		ReadOnly: r.ReadOnly, Repeatable: r.Repeatable, Split: r.Layout.unit, Note: r.Note,
		Plan: r.plan,
	})
}

func (r *rules) plan(env *Env, body wire.Body) (Plan, error) {
	req, err := body.DecodeRequest()
	if err != nil {
		return nil, err
	}
	c := call{rules: r, env: env, request: req, layout: r.Layout.of(body.Version)}
	entries, err := c.layout.asked(req)
	if err != nil {
		return nil, err
	}
	if r.Wait != nil {
		c.outline.Wait = r.Wait(req)
	} else if timed, ok := req.(kmsg.TimeoutRequest); ok {
		c.outline.Wait = millis(timed.Timeout())
	}
	switch {
	case env.ReadOnly && r.ReadOnly.When.holds(req):
		c.outline.Refused = true
		return &wholePlan{call: c, failure: failure{r.ReadOnly.Code, "This listener of Culvert is read-only."}}, nil
	case r.Route == All:
		return planListing(c), nil
	case len(entries) > 0 && (c.layout.unit != "" || r.Judge != nil):
		return planSplit(c, entries), nil
	default:
		return planWhole(c, c.target()), nil
	}
}

func millis(ms int32) time.Duration { return time.Duration(max(ms, 0)) * time.Millisecond }

// Condition is a test on a request, with the words for it.
type Condition struct {
	Text  string
	holds func(kmsg.Request) bool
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

// failure is an error that Culvert gives in a broker's place.
type failure struct {
	code    int16
	message string
}
