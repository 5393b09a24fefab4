package kafka

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/buffer"
	"culvert/internal/kafka/wire"
)

// lastRequests is how long a drain waits for a pause in a client's requests.
// Those that arrive later are dropped unread, so the client can repeat them.
const lastRequests = time.Second

// drain closes the client at the first moment when it is owed no answer.
func (s *session) drain() {
	s.lock.Do(func() {
		s.deafFrom = s.lock.Now().Add(lastRequests)
		s.hurryPolls()
		s.wait(func() bool { return s.idle() && !s.handling })
		s.deafFrom = s.lock.Now()
	})
	_ = s.writer.WaitBelow(0)
	s.client.HalfClose(s.ctx.Done(), farewell)
	s.close(context.Canceled)
}

func (s *session) draining() bool { return !s.deafFrom.IsZero() }

// ignores reports whether a request comes too late. A Produce without acks never
// does during a drain, since its client would not know to repeat it.
func (s *session) ignores(frame *buffer.Frame) bool {
	if s.stopped || !s.draining() || s.lock.Now().Before(s.deafFrom) {
		return s.stopped
	}
	req, err := wire.ReadRequest(frame)
	var produce wire.ProduceRequest
	return err != nil || req.Key != kmsg.Produce.Int16() || produce.Scan(req.Body) != nil || produce.Acks != 0
}
