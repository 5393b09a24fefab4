package kafka

import (
	"context"
	"time"
)

// lastRequests is how long a drain waits for a pause in a client's requests.
// Those that arrive later are dropped unread, so the client can repeat them.
const lastRequests = time.Second

// drain closes the client at the first moment when it is owed no answer.
func (s *session) drain() {
	s.lock.Do(func() {
		s.deafFrom = s.lock.Now().Add(lastRequests)
		s.hurryFetch()
		s.wait(func() bool { return s.idle() && !s.handling })
		s.deafFrom = s.lock.Now()
	})
	_ = s.writer.WaitBelow(0)

	// A full close with unread input would reset the connection, and the client
	// could lose its last answers. So it gets an EOF and a moment to act on it.
	if conn, ok := s.client.Conn.(interface{ CloseWrite() error }); ok && conn.CloseWrite() == nil {
		ctx, cancel := context.WithTimeout(s.ctx, farewell)
		defer cancel()
		<-ctx.Done()
	}
	s.close(context.Canceled)
}

func (s *session) draining() bool { return !s.deafFrom.IsZero() }

func (s *session) deaf() bool { return s.stopped || s.draining() && !s.lock.Now().Before(s.deafFrom) }
