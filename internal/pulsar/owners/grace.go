package owners

import (
	"hash/maphash"
	"maps"
	"strings"
	"time"

	"culvert/internal/pulsar/wire"
)

const (
	maxGraces = 1 << 16
	// graceGap exceeds the longest pause between a client's attempts. After
	// it, a refusal starts a new period of grace.
	graceGap = 2 * time.Minute
)

// graceKey is a hash, so that long names cost nothing to remember.
type graceKey uint64

type grace struct{ first, last time.Time }

var graceSeed = maphash.MakeSeed()

func (e *Entry) graceKey() graceKey {
	type claimant struct {
		Handle
		scope
		name string
	}
	return graceKey(maphash.Comparable(graceSeed, claimant{e.Handle, e.scope, e.name}))
}

// Soften returns a refusal that the client will retry, in place of one whose
// cause may be the client's own ghost, out of reach on another proxy or still
// closing. It returns nil if the broker's refusal should stand, as it does once
// the client has been kept waiting for the given period.
func (e *Entry) Soften(refusal *wire.Refusal, clientVersion string, period time.Duration) *wire.Refusal {
	r := e.owner.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	if !e.mayBeGhost(refusal, clientVersion) {
		return nil
	}
	key, now := e.graceKey(), time.Now()
	if r.graces == nil {
		r.graces = map[graceKey]grace{}
	}
	if len(r.graces) >= maxGraces {
		maps.DeleteFunc(r.graces, func(_ graceKey, g grace) bool { return now.Sub(g.last) > graceGap })
	}
	g, known := r.graces[key]
	if now.Sub(g.last) > graceGap {
		g.first = now
	}
	if now.Sub(g.first) > period || !known && len(r.graces) >= maxGraces {
		delete(r.graces, key)
		return nil
	}
	r.graces[key] = grace{g.first, now}
	// The Go client looks for the names of fatal errors anywhere in the text.
	return &wire.Refusal{Code: wire.ServiceNotReady, Message: "another connection holds this place, perhaps an earlier one of this client; try again"}
}

func (e *Entry) mayBeGhost(refusal *wire.Refusal, clientVersion string) bool {
	switch refusal.Code {
	case wire.ProducerFenced:
		// Any other text, such as that for a moved topic epoch, is real fencing.
		return e.returning && strings.HasSuffix(refusal.Message, "existing exclusive producer: "+e.name)
	case wire.ProducerBusy:
		return e.epoch > 0 && !e.contested
	case wire.ConsumerBusy, wire.ConsumerAssignError:
		// Only the Go client gives up on these when it reconnects, and nothing
		// tells its reconnect from a first attempt.
		return !e.contested && strings.HasPrefix(clientVersion, "Pulsar-Go")
	default:
		return false
	}
}
