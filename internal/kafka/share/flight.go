package share

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/clock"
	"culvert/internal/kafka/upstream"
	"culvert/internal/kafka/wire"
	"culvert/internal/observe"
)

// silenceLimit is how long a broker may keep a request beyond its wait, as with
// a direct consumer. The end of the lane releases the member's records there.
const silenceLimit = 30 * time.Second

// flight is one request at a broker.
type flight struct {
	upstream.Request
	server *Server
	link   *link
	lane   *upstream.Lane
	sent   clock.Instant
	landed bool
	// take gets the response, unless that is lost.
	take func(kmsg.Response) (firstCode int16)

	partitions  []wire.TopicPartition // An acknowledgement is for these.
	maxRecords  int32                 // A fetch may acquire so many.
	answerBytes int
}

// send sends a request that has its epoch. It is never sent again: the broker's
// session may have moved on.
func (s *Server) send(l *link, req kmsg.Request, wait time.Duration, take func(kmsg.Response) int16) *flight {
	f := &flight{server: s, link: l, lane: l.lane, sent: s.now(), take: take}
	f.API, f.Wait, f.Limit, f.Handler = wire.APIOf(req), wait, wait+silenceLimit, f
	f.Message = wire.NewRequest(f.API, s.Client.ClientID)
	f.Message.B = req.AppendTo(f.Message.B)
	l.lane.Send(&f.Request)
	return f
}

// Answered implements upstream.Handler.
func (f *flight) Answered(body wire.Body) (time.Duration, error) {
	resp, err := body.DecodeResponse()
	if err != nil {
		return 0, err
	}
	f.answerBytes = body.Frame.Len()
	f.server.memory.Take(body.Frame.Memory())
	f.land(f.take(resp))
	f.server.settle()
	millis, _ := resp.(kmsg.ThrottleResponse).Throttle()
	return wire.Millis(millis), nil
}

// Lost implements upstream.Handler.
func (f *flight) Lost(upstream.Loss) {
	f.link.restart(f.server.now())
	f.land(kerr.NetworkException.Code)
}

func (f *flight) land(code int16) {
	s := f.server
	f.landed = true
	if f.link.fetching == f {
		f.link.fetching = nil
	}
	s.Observer.Part(observe.Request{API: f.API.Name(), Version: f.API.Version, Broker: f.link.broker, Duration: s.now().Sub(f.sent), Code: code})
	s.stepper.RunSoon()
}
