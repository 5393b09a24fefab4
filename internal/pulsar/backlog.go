package pulsar

import (
	"culvert/internal/memory"
	"culvert/internal/pulsar/link"
)

// frameOverhead is what a queued frame costs besides its bytes.
const frameOverhead = 384

// surcharge pays for the overhead of frames that wait for a broker.
type surcharge struct {
	end  int64 // They have left once the leg has written so many bytes.
	hold memory.Hold
}

// queue gives a frame to a leg. It leaves with the next flush.
func (r *relay) queue(leg *dataLeg, p link.Packet) {
	leg.Relay(p)
	if leg.unflushed == 0 {
		r.unflushed = append(r.unflushed, leg)
	}
	leg.unflushed++
}

// flush sends the queued frames, and pauses the client while a broker is behind.
//
// A client with several brokers on one connection would directly have one
// connection for each, and a slow broker would not hold up the others. So it is
// paused only once it has used up its memory.
func (r *relay) flush() {
	r.client.Release()
	legs := 1
	if r.routed {
		legs = r.push()
	}
	for _, leg := range r.unflushed {
		leg.unflushed = 0
		if legs == 1 || r.account.Requests.Exhausted() {
			r.client.Yield(leg.Link)
		}
	}
	clear(r.unflushed)
	r.unflushed = r.unflushed[:0]
}

// push starts the writes, and updates the charge for what has to wait. It returns the number of legs.
func (r *relay) push() (legs int) {
	for _, leg := range r.unflushed {
		leg.Push()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, leg := range r.legs {
		if len(leg.surcharges) > 0 {
			leg.refund(leg.Written())
		}
	}
	for _, leg := range r.unflushed {
		pending := leg.Pending()
		if pending > 0 && r.legs[leg.to] == leg {
			due := surcharge{end: leg.Written() + int64(pending)}
			r.account.Requests.Charge(&due.hold, (leg.unflushed+1)*frameOverhead)
			leg.surcharges = append(leg.surcharges, due)
		}
	}
	r.account.Requests.WaitsFor(r.slowestBroker())
	return len(r.legs)
}

// slowestBroker returns the one for which most waits, if anything does. The caller holds r.mu.
func (r *relay) slowestBroker() (broker string) {
	most := 0
	for _, leg := range r.legs {
		if len(leg.surcharges) > 0 && leg.Pending() > most {
			broker, most = leg.Address.String(), leg.Pending()
		}
	}
	return broker
}

// refund releases the surcharges for the first so many bytes of the leg's output.
func (leg *dataLeg) refund(written int64) {
	for len(leg.surcharges) > 0 && leg.surcharges[0].end <= written {
		leg.surcharges[0].hold.Release()
		leg.surcharges = leg.surcharges[1:]
	}
}
