package fetch

import "time"

const (
	// distant is the turnaround from which reading ahead pays for its memory.
	distant = 10 * time.Millisecond
	// headStart is the most that an answer gets before the next is read, which
	// would otherwise take processor and bandwidth from the one that is awaited.
	headStart = 20 * time.Millisecond
	// afterAMiss is how long nothing is read ahead once a guess has been wrong.
	afterAMiss = 30 * time.Second
)

// worthReadingAhead reports whether a distant client is working off a backlog.
// Such a client would otherwise wait for the brokers in each round trip, on top
// of its link.
func (f *Fetcher) worthReadingAhead() bool {
	if f.poll.turnaround < distant || f.now().Before(f.noGuessBefore) || f.options.Responses.Exhausted() {
		return false
	}
	for _, s := range f.ready {
		if s.backlog && s.result.NextOffset() < s.result.High {
			return true
		}
	}
	return false
}

// guess moves a slot that is being served to where its client will ask next.
func (s *slot) guess() {
	if next := s.result.NextOffset(); next > s.want.Offset {
		s.stated, s.want.Offset, s.guessed = s.want.Offset, next, true
	}
}

// withdrawGuess returns a slot to the offset that its client stated. A fetch
// session that does not mention a partition asks for the same records again.
func (f *Fetcher) withdrawGuess(s *slot) {
	s.empty()
	s.want.Offset, s.guessed, f.noGuessBefore = s.stated, false, f.now().Add(afterAMiss)
}

// readAhead sends the sub-fetches of the next Fetch before it arrives, if it is time.
func (f *Fetcher) readAhead() {
	if f.poll.aheadAt.IsZero() {
		return
	}
	if f.now().Before(f.poll.aheadAt) {
		f.stepper.RunAt(f.poll.aheadAt)
		return
	}
	f.poll.aheadAt = 0
	from := len(f.flights)
	f.launch()
	for _, fl := range f.flights[from:] {
		fl.poll++
	}
}
