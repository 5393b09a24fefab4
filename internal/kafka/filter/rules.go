package filter

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/api"
	"culvert/internal/kafka/wire"
	"culvert/internal/observe"
	"culvert/internal/rule"
)

// errRehearsed closes a connection. It counts as a cancellation, since the filter
// has reported the fault already.
var errRehearsed = fmt.Errorf("a rule of the rehearsal closed the connection: %w", context.Canceled)

// rules applies the listener's rules about requests: it denies, and it injects
// the faults of a rehearsal.
type rules struct {
	*Connection
	live *rule.Live

	// docket is for the request between Prepare and Request.
	docket rule.Docket
	// edits holds what is left to do to the answers of requests in progress.
	edits map[*api.Request][]func()
}

func (f *rules) Prepare(r *api.Request) Need {
	set := f.live.Load()
	if len(set.ForRequests) == 0 {
		f.docket = nil
		return Nothing
	}
	f.docket = set.Docket(rule.Subject{Source: f.Source, Principal: r.Client.Principal, ClientID: r.Client.ClientID}, r.Name())
	need := Nothing
	for _, applied := range f.docket {
		switch {
		case len(applied.Broker) > 0:
			need = Brokers
		case len(applied.Topic) > 0:
			need = max(need, Names)
		default:
			need = max(need, Parts)
		}
	}
	return need
}

func (f *rules) Request(r *api.Request) api.Failure {
	if len(f.docket) == 0 {
		return api.Failure{}
	}
	parts := make([]rule.Part, len(r.Parts))
	for i, p := range r.Parts {
		parts[i] = f.describe(r, p)
	}
	t := &trial{rules: f, request: r, docket: f.docket, struck: f.docket.Strike(parts...)}
	for _, struck := range t.struck {
		t.report(observe.Rehearsed, struck, parts[slices.IndexFunc(parts, struck.SelectsPart)], t.harm(struck))
		t.inject(struck)
	}
	if r.Descriptor.Service == api.Greeting || r.Unanswerable != nil || r.Silence != nil {
		return api.Failure{}
	}
	return t.refuse()
}

func (f *rules) Response(r *api.Request) {
	for _, edit := range f.edits[r] {
		edit()
	}
	delete(f.edits, r)
}

// describe gives a part the names that rules go by.
func (c *Connection) describe(r *api.Request, p api.Part) rule.Part {
	broker := r.Client.View.Meant()
	if target, routed := r.Descriptor.TargetOf(p); routed && !r.Client.Pinned {
		broker = c.Directory.BrokerOf(target)
	}
	return rule.Part{Topic: c.Directory.TopicName(p.Topic), Group: p.Group, Broker: brokerName(broker)}
}

func brokerName(id int32) string {
	if id < 0 {
		return ""
	}
	return strconv.Itoa(int(id))
}

// trial is one request before the rules that apply to it.
type trial struct {
	*rules
	request *api.Request
	docket  rule.Docket
	// struck are the rules whose faults it gets, and denying those that have denied a part.
	struck, denying rule.Docket
	// blanking are those that have taken a leader out of its answer.
	blanking rule.Docket
}

// later runs edit once the request has its answer.
func (t *trial) later(edit func()) {
	if t.edits == nil {
		t.edits = map[*api.Request][]func(){}
	}
	t.edits[t.request] = append(t.edits[t.request], edit)
}

func (t *trial) report(kind observe.FaultKind, by *rule.RequestRule, about rule.Part, lasts func() bool) {
	r := t.request
	t.Observer.LastingFault(observe.Fault{Kind: kind, Topic: about.Topic, Detail: r.Name() + " met the rule " + by.Text}, lasts)
	t.Log.Warn("a rule acted on a request", "kind", kind.String(), "rule", by.Text, "client", r.Client.Source, "client_id", r.Client.ClientID, "api", r.Name())
	// Of several rules, an auditor needs the one that denied.
	if d := r.Detail; d != nil && !d.Refused {
		d.Rule, d.Refused = by.Text, kind == observe.Denied
	}
}

// harm says for how long a fault holds the client up. A greeting or a listing is
// answered even on a connection that is meant for a broker that looks down.
func (t *trial) harm(by *rule.RequestRule) func() bool {
	if by.Fault.Down && (isListing(t.request.Decoded) || t.request.Descriptor.Service == api.Greeting) {
		return nil
	}
	return t.live.Harm(by)
}

// inject applies the faults that concern the whole request.
func (t *trial) inject(by *rule.RequestRule) {
	r, fault := t.request, by.Fault
	r.Delay, r.Throttle = r.Delay+fault.Delay, max(r.Throttle, fault.Throttle)
	switch {
	case fault.Close:
		r.Unanswerable = errRehearsed
	case fault.Silence:
		r.Silence = func() bool { return t.live.Holds(by) }
	case fault.LoseAnswer:
		t.later(func() { r.Unanswerable = errRehearsed })
	}
}

// refuse keeps the parts that fail from the brokers, and lets the others pass.
func (t *trial) refuse() api.Failure {
	r := t.request
	switch {
	case isListing(r.Decoded):
		return t.refuseListed()
	case r.Descriptor.Scanned || r.Descriptor.Service == api.Sharing:
		return t.refusePartitions()
	}
	whole, complete := r.Withhold(t.judge)
	if complete != nil {
		t.later(func() {
			if resp, answered := r.Response.(kmsg.Response); answered {
				complete(resp)
			}
		})
	}
	return whole
}

func (t *trial) refusePartitions() api.Failure {
	r := t.request
	r.Refused = map[wire.TopicPartition]int16{}
	for _, p := range r.Parts {
		failure := t.judge(p)
		if failure.Code != 0 && p.Partition >= 0 {
			r.Refused[p.TopicPartition] = failure.Code
		}
	}
	return api.Failure{}
}

// judge returns the failure of one part, which is mostly none. It reports each
// rule that denies, once.
func (t *trial) judge(p api.Part) api.Failure {
	r, part := t.request, t.describe(t.request, p)
	if part.Topic == "" && p.Topic.ID != [16]byte{} && slices.ContainsFunc(t.docket, deniesTopics) {
		// No broker would tell its name, so it might be one that is denied.
		return api.Failure{Code: kerr.UnknownTopicID.Code}
	}
	if by := t.docket.Denial(part); by != nil {
		if !slices.Contains(t.denying, by) {
			t.denying = append(t.denying, by)
			by.Strike()
			t.report(observe.Denied, by, part, nil)
		}
		return api.Failure{Code: denialCode(r.Descriptor, by, p), Message: "A rule of this listener of Culvert denies that."}
	}
	for _, by := range t.struck {
		if by.SelectsPart(part) && (by.Fault.Code != 0 || by.Fault.Down && !isListing(r.Decoded)) {
			return api.Failure{Code: cmp.Or(by.Fault.Code, r.Descriptor.Down.Unsent), Message: "Culvert injected this error for a rehearsal."}
		}
	}
	return api.Failure{}
}

func deniesTopics(r *rule.RequestRule) bool { return r.Verdict == rule.Deny && len(r.Topic) > 0 }

// denialCode is the error that a broker would give if an ACL said what the rule says.
func denialCode(d *api.Descriptor, by *rule.RequestRule, p api.Part) int16 {
	switch {
	case len(by.Topic) > 0:
		return kerr.TopicAuthorizationFailed.Code
	case len(by.Group) > 0:
		return kerr.GroupAuthorizationFailed.Code
	case d.ReadOnly.Code != 0 && d.Route != api.Named && d.Route != api.Group:
		return d.ReadOnly.Code
	case p.Group != "":
		return kerr.GroupAuthorizationFailed.Code
	case p.Topic != wire.Topic{}:
		return kerr.TopicAuthorizationFailed.Code
	case p.Transaction != "":
		return kerr.TransactionalIDAuthorizationFailed.Code
	default:
		return kerr.ClusterAuthorizationFailed.Code
	}
}
