package api

import (
	"reflect"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/buffer"
)

// listingPlan sends a request to several brokers and joins their answers. If one
// of them fails, so does the whole: a part of a list would pass for all of it.
type listingPlan struct {
	call
	custom    func([]kmsg.Response) kmsg.Response
	responses []kmsg.Response // They stand by item.
}

func planListing(c call, to Addressees) Plan {
	if len(to.Brokers) == 0 { // It is refused, or other connections list it all.
		return &wholePlan{call: c, failure: to.Refusal}
	}
	for _, id := range to.Brokers {
		c.addItem(Target{Route: Named, Broker: id})
	}
	return &listingPlan{call: c, custom: to.Join, responses: make([]kmsg.Response, len(to.Brokers))}
}

func (p *listingPlan) AppendPart(m *buffer.Message, items []int) { p.appendPart(m, p.request, items) }

func (p *listingPlan) Take(answer Answer, items []int) (time.Duration, error) {
	p.responses[items[0]], p.outline.Items[items[0]].Code = answer.Response, errorCode(fields(answer.Response))
	return p.noteThrottle(answer.Response), nil
}

func (p *listingPlan) Fail(item int, code int16) {
	p.responses[item], _ = p.failed(p.outline.Items[item].Target.Broker, Failure{Code: code})
}

func (p *listingPlan) Merge() (Response, error) {
	if p.custom != nil {
		return p.throttled(p.custom(p.responses)), nil
	}
	for _, resp := range p.responses {
		if len(p.responses) == 1 || errorCode(fields(resp)) != 0 {
			return p.throttled(resp), nil
		}
	}
	joined := p.request.ResponseKind()
	for f, union := range fields(joined).Fields() {
		if f.Type.Kind() == reflect.Slice {
			p.join(union, f.Name)
		}
	}
	return p.throttled(joined), nil
}

// join fills union from the list of that name in each response. A group that is
// on the move can be in two, so elements are told apart by their first string.
func (p *listingPlan) join(union reflect.Value, name string) {
	seen := map[string]bool{}
	for _, resp := range p.responses {
		for _, element := range fields(resp).FieldByName(name).Seq2() {
			if key := firstString(element); !seen[key] {
				seen[key] = true
				union.Set(reflect.Append(union, element))
			}
		}
	}
}

func firstString(v reflect.Value) string {
	if v.Kind() == reflect.Struct {
		for _, f := range v.Fields() {
			if f.Kind() == reflect.String {
				return f.String()
			}
		}
	}
	return v.String()
}

func (p *listingPlan) Release() { p.request, p.responses = nil, nil }
