package owners

import (
	"strings"
	"time"

	"culvert/internal/pulsar/wire"
)

// Soften returns a refusal that the client will retry, in place of one whose
// cause may be the client's own ghost, out of reach on another proxy or still
// closing. It returns nil if the broker's refusal should stand, as it does once
// the client has been kept waiting for the given period.
func (e *Entry) Soften(refusal *wire.Refusal, period time.Duration) *wire.Refusal {
	r := e.owner.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	if !e.mayBeGhost(refusal) {
		return nil
	}
	since := time.Now()
	if grace, known := r.graces.get(e.claimant()); known {
		since = grace.value
	}
	if time.Since(since) > period {
		r.graces.forget(e.claimant())
		return nil
	}
	r.graces.put(e.claimant(), since)
	// The Go client looks for the names of fatal errors anywhere in the text.
	return &wire.Refusal{Code: wire.ServiceNotReady, Message: "another connection holds this place, perhaps an earlier one of this client; try again"}
}

func (e *Entry) mayBeGhost(refusal *wire.Refusal) bool {
	switch refusal.Code {
	case wire.ProducerFenced:
		// Any other text, such as that for a moved topic epoch, is real fencing.
		return e.epoch > 0 && e.hasTopicEpoch && strings.HasSuffix(refusal.Message, "existing exclusive producer: "+e.name)
	case wire.ProducerBusy:
		return e.epoch > 0 && !e.contested
	case wire.ConsumerBusy, wire.ConsumerAssignError:
		// Only the Go client gives up on these when it reconnects.
		return !e.contested && !e.isNew && strings.HasPrefix(e.owner.client.Version, "Pulsar-Go")
	default:
		return false
	}
}
