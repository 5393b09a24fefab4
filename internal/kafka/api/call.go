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
	env      *Env
	request  kmsg.Request
	outline  Outline
	throttle int32 // the longest so far, since later requests wait behind it anyway
}

func (c *call) Outline() *Outline { return &c.outline }

func (c *call) Release() {}

// target is where the request goes when it is not split.
func (c *call) target() Target {
	if c.layout.key != "" {
		if key := reflect.Indirect(fields(c.request).FieldByName(c.layout.key)); key.IsValid() {
			return Target{Route: c.rules.Route, Key: key.String()}
		}
	}
	if c.rules.Route == Controller || c.rules.Route == Pinned {
		return Target{Route: c.rules.Route}
	}
	return Target{Route: Any}
}

func (c *call) addItem(to Target) {
	c.outline.Items = append(c.outline.Items, Item{Target: to, Write: c.rules.Write, Repeatable: c.rules.Repeatable.holds(c.request)})
}

// send appends req as it must be for the broker of these items.
func (c *call) send(m *buffer.Message, req kmsg.Request, items []int) {
	if c.rules.Prepare != nil {
		to := c.outline.Items[items[0]].Target
		for _, i := range items {
			if c.outline.Items[i].Target.Route == Named {
				to = c.outline.Items[i].Target
			}
		}
		req = c.rules.Prepare(c.env, to, req)
	}
	m.B = req.AppendTo(m.B)
}

// receive decodes a broker's answer to req and makes it fit for the client.
func (c *call) receive(body wire.Body, broker int32, req kmsg.Request) (kmsg.Response, time.Duration, error) {
	resp, err := body.DecodeResponse()
	if err != nil {
		return nil, 0, err
	}
	if c.rules.Rewrite != nil {
		if err := c.rules.Rewrite(exchange{c.env, broker, req, resp}); err != nil {
			return nil, 0, err
		}
	}
	Scrub(c.env, resp)
	var throttle int32
	if throttled, ok := resp.(kmsg.ThrottleResponse); ok {
		throttle, _ = throttled.Throttle()
	}
	c.throttle = max(c.throttle, throttle)
	return resp, millis(throttle), nil
}

// failed makes up the response that refuses the whole request.
func (c *call) failed(broker int32, f failure) (kmsg.Response, error) {
	resp := c.request.ResponseKind()
	entries, _ := c.layout.asked(c.request)
	for i, e := range entries {
		entries[i] = c.layout.fail(fields(resp).Type(), e, f)
	}
	c.layout.fill(fields(resp), answered, 0, entries)
	f.mark(fields(resp))
	if c.rules.Refine == nil {
		return resp, nil
	}
	return resp, c.rules.Refine(exchange{c.env, broker, c.request, resp}, f.code)
}

func (c *call) answer(m *buffer.Message, resp kmsg.Response) {
	if throttled, ok := resp.(kmsg.SetThrottleResponse); ok {
		throttled.SetThrottle(c.throttle)
	}
	m.B = resp.AppendTo(m.B)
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
