package api

import (
	"reflect"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/buffer"
	"culvert/internal/kafka/wire"
)

// call is what the plans of decoded requests have in common.
type call struct {
	rules    *rules
	layout   *layout
	view     View
	request  kmsg.Request
	bytes    int // The request came in so many.
	outline  Outline
	throttle int32 // This is the longest so far, since later requests wait behind it anyway.
}

func (c *call) Outline() *Outline { return &c.outline }

// target is where the request goes when it is not split.
func (c *call) target() Target {
	if c.layout.key != "" {
		if key := reflect.Indirect(fields(c.request).FieldByName(c.layout.key)); key.IsValid() {
			return Target{Route: c.rules.Route, Key: key.String()}
		}
	}
	if c.rules.Route == Controller || c.rules.Route == Sticky {
		return Target{Route: c.rules.Route}
	}
	return Target{Route: Any}
}

func (c *call) addItem(to Target) {
	item := Item{Target: to, Repeatable: c.rules.Repeatable.Holds(c.request), RefusalProvesNothing: c.rules.RefusalProvesNothing}
	if c.rules.Write {
		item.Effect = Change
	}
	c.outline.Items = append(c.outline.Items, item)
}

// appendPart appends req as it must be for the broker of these items.
func (c *call) appendPart(m *buffer.Message, req kmsg.Request, items []int) {
	to := c.outline.Items[items[0]].Target
	for _, i := range items {
		if c.outline.Items[i].Target.Route == Named {
			to = c.outline.Items[i].Target
		}
	}
	m.B = c.view.Prepare(req, to).AppendTo(m.B)
}

// Read implements Plan, for a request that is not split.
func (c *call) Read(body wire.Body, broker int32, _ []int) (Answer, error) {
	resp, err := body.DecodeResponse()
	return Answer{Broker: broker, Body: body, Request: c.request, Response: resp}, err
}

// noteThrottle keeps a response's throttle and returns it.
func (c *call) noteThrottle(resp kmsg.Response) time.Duration {
	var millis int32
	if throttled, ok := resp.(kmsg.ThrottleResponse); ok {
		millis, _ = throttled.Throttle()
	}
	c.throttle = max(c.throttle, millis)
	return wire.Millis(millis)
}

// failed makes up the response that refuses the whole request.
func (c *call) failed(broker int32, f Failure) (kmsg.Response, error) {
	resp := c.request.ResponseKind()
	entries := c.layout.entries(c.request, asked)
	for i, e := range entries {
		entries[i] = c.layout.fail(fields(resp).Type(), e, f)
	}
	c.layout.fill(fields(resp), answered, 0, entries)
	f.mark(fields(resp))
	answer := Answer{Broker: broker, Request: c.request, Response: resp, MadeUp: true}
	if c.rules.Refine != nil {
		err := c.rules.Refine(answer, f.Code)
		if err != nil {
			return nil, err
		}
	}
	c.view.Present(answer)
	return resp, nil
}

// throttled gives the merged response the longest throttle of its parts.
func (c *call) throttled(resp kmsg.Response) Response {
	if throttled, ok := resp.(kmsg.SetThrottleResponse); ok {
		throttled.SetThrottle(c.throttle)
	}
	return resp
}

// noteCodes keeps the code of e that matters most to routing.
func (i *Item) noteCodes(e entry) {
	for _, element := range e {
		if code := errorCode(element); i.Code == 0 || misrouted(code) && !misrouted(i.Code) {
			i.Code = code
		}
	}
}

func misrouted(code int16) bool {
	return code == kerr.NotLeaderForPartition.Code || code == kerr.NotCoordinator.Code || code == kerr.NotController.Code
}
