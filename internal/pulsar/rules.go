package pulsar

import (
	"time"

	"culvert/internal/pulsar/link"
	"culvert/internal/rule"
)

// obeyRules has the listener's rules judge a client that a broker has accepted.
// It does nothing until a reload changes them. The client's version string
// stands for its id.
func (s *session) obeyRules() error {
	if !s.peer.Pass.Outdated(s.credentials.Role, s.process.Version) {
		return nil
	}
	s.client.StepAside()
	return s.peer.Pass.Identify(s.active, s.credentials.Role, s.process.Version)
}

// pace stops reading from a link for as long as a rule's rate demands after so
// many bytes. Pings and their answers are held up too, so the client gets PONGs
// from Culvert meanwhile.
func (s *session) pace(from *link.Link, direction rule.Direction, bytes int) {
	pause := s.peer.Pass.Charge(direction, bytes)
	if pause == 0 {
		return
	}
	from.Pause(func() {
		over, pong := time.After(pause), time.Tick(s.clientInterval()/2)
		for {
			select {
			case <-pong:
				s.client.Pong()
			case <-over:
				return
			case <-s.active.Done():
				return
			}
		}
	})
}
