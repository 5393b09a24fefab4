package fetch

import (
	"time"

	"culvert/internal/kafka/api"
	"culvert/internal/kafka/wire"
	"culvert/internal/memory"
)

const (
	// SlotBytes estimates what a partition takes in the slots, the sessions and
	// the lists that are reused.
	SlotBytes = 1280
	// alwaysKept is never shed, since that would free next to nothing.
	alwaysKept = 64 << 10
	// pressedWait bounds a Fetch whose partitions take memory that others need.
	pressedWait = 500 * time.Millisecond
	// minFlightBytes is what a sub-fetch may ask for however little memory is free.
	minFlightBytes = 32 << 10
)

// footprint is the memory that a Fetcher keeps from one Fetch to the next, apart
// from records. Maps and lists do not shrink, so the peak is what it pays for.
type footprint struct {
	hold        memory.Hold
	slots, peak int
	handedOver  bool // The hold has gone to an answer, so all must be shed.
}

// Kept returns the bytes that the Fetcher pays for between requests. A nil one has none.
func (f *Fetcher) Kept() int {
	if f == nil {
		return 0
	}
	return f.footprint.peak
}

// pay takes over what was granted for a request, whose partitions now have their slots.
func (f *Fetcher) pay(r *api.Request) {
	p := &f.footprint
	p.peak = max(p.peak, p.slots, len(f.incoming.Partitions)*SlotBytes, len(f.incoming.Forgotten)*SlotBytes/16)
	if p.peak > p.hold.Bytes() {
		p.hold.Take(&r.Memory)
		f.options.Requests.Resize(&p.hold, p.peak)
	}
}

func (f *Fetcher) isPressed() bool {
	return f.footprint.peak > alwaysKept && f.options.Requests.Exhausted()
}

// handOver leaves the footprint's memory to an answer, which is all that will be left of it.
func (f *Fetcher) handOver(r *api.Request) {
	r.Memory.Take(&f.footprint.hold)
	f.footprint.handedOver = true
	f.sweeper.RunSoon()
}

// reviewFootprint sheds what is large and either unused or needed by others.
func (f *Fetcher) reviewFootprint() {
	polling, large := f.poll.request != nil, f.footprint.peak > alwaysKept
	switch {
	case polling && f.isPressed():
		f.Hurry(pressedWait)
	case !polling && (f.footprint.handedOver || f.isPressed() || large && len(f.slots) == 0):
		f.shed()
	case large:
		f.sweeper.RunAt(f.now().Add(sweepEvery))
	}
}

// shed forgets all partitions and ends the client's session, as a broker does
// whose cache is full. The client's next Fetch names them all again.
func (f *Fetcher) shed() {
	f.changeTerms(terms{})
	for _, s := range f.slots {
		s.state = dropped
	}
	for _, fl := range f.flights {
		fl.slots, fl.session = nil, nil
	}
	f.slots, f.wanted, f.recent, f.ready, f.fetched = map[wire.TopicPartition]*slot{}, nil, nil, nil, nil
	f.incoming, f.outgoing, f.poll.aheadAt = wire.FetchRequest{}, wire.FetchRequest{}, 0
	f.footprint.hold.Release()
	f.footprint = footprint{}
}

// flightBytes is what a sub-fetch may ask for. To ask for no more than is free
// keeps a consumer going while others hold the budget.
func (f *Fetcher) flightBytes() int32 {
	room := max(f.options.Responses.Room(), minFlightBytes, int(f.terms.minBytes))
	return int32(min(f.poll.maxBytes, maxFlightBytes, room))
}
