package api

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/buffer"
	"culvert/internal/kafka/wire"
)

// wholePlan sends a request to one broker and hands back its answer.
type wholePlan struct {
	call
	response kmsg.Response // nil after a failure
	failure  failure
}

func planWhole(c call, to Target) Plan {
	c.addItem(to)
	return &wholePlan{call: c}
}

func (p *wholePlan) Request(m *buffer.Message, items []int) { p.send(m, p.request, items) }

func (p *wholePlan) Response(body wire.Body, broker int32, _ []int) (time.Duration, error) {
	resp, throttle, err := p.receive(body, broker, p.request)
	if err != nil {
		return 0, err
	}
	item := &p.outline.Items[0]
	p.response, item.Code = resp, errorCode(fields(resp))
	for e := range p.layout.answered(resp) {
		item.noteCodes(e)
	}
	return throttle, nil
}

func (p *wholePlan) Fail(_ int, code int16) { p.response, p.failure = nil, failure{code: code} }

func (p *wholePlan) Answer(m *buffer.Message) (err error) {
	if p.response == nil {
		if p.response, err = p.failed(wire.NoLeader.ID, p.failure); err != nil {
			return err
		}
	}
	p.answer(m, p.response)
	return nil
}
