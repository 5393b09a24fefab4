package share

import (
	"slices"
	"time"

	"culvert/internal/kafka/wire"
)

const (
	// wantBytes estimates what a partition takes in a session.
	wantBytes = 512
	// alwaysKept is how many partitions a session may have however little memory is free.
	alwaysKept = 128
	// minFetchBytes is what a fetch may ask for then.
	minFetchBytes = 32 << 10
	reviewEvery   = time.Second
)

// settle makes the Server pay for its sessions and for the records that it holds, and no more.
func (s *Server) settle() {
	bytes, holding := 0, false
	if s.call != nil {
		bytes = s.call.bytes
	}
	for _, session := range s.sessions {
		session.held = slices.DeleteFunc(session.held, func(h *haul) bool { return s.isForsaken(session, h) })
		bytes += session.widest * wantBytes
		for _, h := range session.held {
			bytes, holding = bytes+h.bytes, true
		}
	}
	s.responses.Resize(&s.memory, bytes)
	if holding {
		s.stepper.RunAt(s.now().Add(reviewEvery))
	}
}

// isForsaken reports whether the client has left records waiting until they lost
// their lock, or for too long while others need the memory. Brokers deliver them again.
func (s *Server) isForsaken(session *session, h *haul) bool {
	age := s.now().Sub(h.at)
	return h.records > 0 && (session.lockMillis > 0 && age >= wire.Millis(session.lockMillis) || s.responses.Hoards(age))
}

// affords reports whether there is memory for the partitions that a session has gained.
func (s *Server) affords(session *session) bool {
	gained := len(session.wanted) - session.widest
	return gained <= 0 || len(session.wanted) <= alwaysKept || gained*wantBytes <= s.responses.Room()
}

func (s *Server) fetchBytes() int32 {
	return int32(min(maxFetchBytes, max(s.responses.Room(), minFetchBytes)))
}
