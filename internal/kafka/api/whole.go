package api

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/buffer"
	"culvert/internal/kafka/topology"
)

// wholePlan sends a request to one broker and hands back its answer. Without an
// item, it refuses the request.
type wholePlan struct {
	call
	response kmsg.Response // It is nil after a failure.
	failure  Failure
}

func planWhole(c call, to Target) Plan {
	c.addItem(to)
	return &wholePlan{call: c}
}

func (p *wholePlan) AppendPart(m *buffer.Message, items []int) {
	m.B = slices.Grow(m.B, p.bytes)
	p.appendPart(m, p.request, items)
}

func (p *wholePlan) Take(answer Answer, _ []int) (time.Duration, error) {
	item := &p.outline.Items[0]
	p.response, item.Code = answer.Response, errorCode(fields(answer.Response))
	p.layout.walk(p.response, answered, item.noteCodes)
	return p.noteThrottle(p.response), nil
}

func (p *wholePlan) Fail(_ int, code int16) { p.response, p.failure = nil, Failure{Code: code} }

func (p *wholePlan) Merge() (_ Response, err error) {
	if p.response == nil {
		p.response, err = p.failed(topology.NoBroker, p.failure)
	}
	return p.throttled(p.response), err
}

func (p *wholePlan) Release() { p.request, p.response = nil, nil }
