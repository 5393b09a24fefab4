package api

import (
	"reflect"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/buffer"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/wire"
)

// listingPlan sends a request to every broker and joins the lists in their
// answers. If one of them fails, so does the whole: a part of a list would pass
// for all of it.
type listingPlan struct {
	call
	responses []kmsg.Response // by item
}

func planListing(c call) Plan {
	brokers := c.env.Topology.Snapshot().Listed()
	if len(brokers) == 0 {
		return &wholePlan{call: c, failure: failure{code: Lookup(c.request.Key()).Down.Unsent}}
	}
	for _, id := range brokers {
		if c.env.View.Lists(id) {
			c.addItem(Target{Route: Named, Broker: id})
		}
	}
	return &listingPlan{call: c, responses: make([]kmsg.Response, len(c.outline.Items))}
}

func (p *listingPlan) Request(m *buffer.Message, items []int) { p.send(m, p.request, items) }

func (p *listingPlan) Response(body wire.Body, broker int32, items []int) (time.Duration, error) {
	resp, throttle, err := p.receive(body, broker, p.request)
	if err == nil {
		p.responses[items[0]], p.outline.Items[items[0]].Code = resp, errorCode(fields(resp))
	}
	return throttle, err
}

func (p *listingPlan) Fail(item int, code int16) {
	p.responses[item], _ = p.failed(p.outline.Items[item].Target.Broker, failure{code: code})
}

func (p *listingPlan) Answer(m *buffer.Message) error {
	if len(p.responses) == 0 { // other virtual brokers list it all
		resp, err := p.failed(topology.NoBroker, failure{})
		p.answer(m, resp)
		return err
	}
	joined := p.request.ResponseKind()
	for _, resp := range p.responses {
		if errorCode(fields(resp)) != 0 {
			p.answer(m, resp)
			return nil
		}
	}
	for f, union := range fields(joined).Fields() {
		if f.Type.Kind() == reflect.Slice {
			p.join(union, f.Name)
		}
	}
	p.answer(m, joined)
	return nil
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
