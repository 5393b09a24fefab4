package share

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/upstream"
	"culvert/internal/kafka/wire"
)

// silenceLimit is how long a broker may keep a request beyond its wait. Records
// from other brokers wait meanwhile, so it is well below their lock of 30 s.
const silenceLimit = 10 * time.Second

// flight is one request at a broker.
type flight struct {
	upstream.Request
	server *Server
	call   *call
	link   *link
	// settle gets the response, or nil when it was lost.
	settle func(kmsg.Response)
}

// send sends a request that has its epoch. It is never sent again: the broker's
// session may have moved on.
func (s *Server) send(c *call, l *link, req kmsg.Request, wait time.Duration, settle func(kmsg.Response)) {
	f := &flight{server: s, call: c, link: l, settle: settle}
	f.API, f.Wait, f.Limit, f.Handler = wire.APIOf(req), wait, wait+silenceLimit, f
	f.Message = wire.NewRequest(f.API, s.pool.ClientID)
	f.Message.B = req.AppendTo(f.Message.B)
	c.flying++
	l.lane.Send(&f.Request)
}

// Answered implements upstream.Handler.
func (f *flight) Answered(body wire.Body) (time.Duration, error) {
	resp, err := body.DecodeResponse()
	if err != nil {
		return 0, err
	}
	f.land(resp)
	millis, _ := resp.(kmsg.ThrottleResponse).Throttle()
	return time.Duration(millis) * time.Millisecond, nil
}

// Lost implements upstream.Handler.
func (f *flight) Lost(upstream.Loss) {
	f.server.broken(f.link)
	f.land(nil)
}

func (f *flight) land(resp kmsg.Response) {
	f.call.flying--
	f.settle(resp)
	f.server.stepper.Soon()
}

// broken makes a link start again, after a pause if it keeps failing.
func (s *Server) broken(l *link) {
	l.epoch = opening
	l.Failed(s.now())
}
