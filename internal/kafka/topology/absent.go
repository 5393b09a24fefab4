package topology

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/clock"
	"culvert/internal/kafka/wire"
)

// A cluster drops a dead broker from its list within seconds, and then names it
// only among the offline replicas of its topics. This file finds those, so that
// the broker still shows as down after a restart of Culvert, or hours later.

const (
	// surveyEvery is how often all topics are read while a broker is absent, and
	// absentFor how long one counts as absent after a topic has named it.
	surveyEvery = 5 * time.Minute
	absentFor   = 2*surveyEvery + time.Minute
)

type absences struct {
	mu         sync.Mutex
	named      map[int32]clock.Instant // Each was last named as an offline replica then.
	surveyed   clock.Instant
	wereListed []int32 // These brokers were on the list at the latest discovery.
}

// note takes the offline replicas that are not on the same answer's list.
func (a *absences) note(m *kmsg.MetadataResponse) {
	for i := range m.Topics {
		for j := range m.Topics[i].Partitions {
			for _, id := range m.Topics[i].Partitions[j].OfflineReplicas {
				if !slices.ContainsFunc(m.Brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == id }) {
					a.add(id)
				}
			}
		}
	}
}

func (a *absences) add(id int32) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.named == nil {
		a.named = map[int32]clock.Instant{}
	}
	a.named[id] = clock.Now()
}

// Absent returns the ids of brokers that hold replicas, and that are not known otherwise.
func (t *Topology) Absent() []int32 {
	a, s := &t.absences, t.Snapshot()
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(a.named)), func(id int32) bool {
		return s.Broker(id) != nil || clock.Since(a.named[id]) > absentFor
	})
}

// beginSurvey reports whether one is due: at the start, after a broker has left
// the list, and now and then while one is absent.
func (a *absences) beginSurvey(listed []int32) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	maps.DeleteFunc(a.named, func(id int32, at clock.Instant) bool {
		return slices.Contains(listed, id) || clock.Since(at) > absentFor
	})
	hasLeft := slices.ContainsFunc(a.wereListed, func(id int32) bool { return !slices.Contains(listed, id) })
	due := a.surveyed.IsZero() || hasLeft || len(a.named) > 0 && clock.Since(a.surveyed) >= surveyEvery
	a.wereListed = listed
	if due {
		a.surveyed = clock.Now()
	}
	return due
}

// survey reads all topics that Culvert may see, if that is due. It takes no
// routes from them, since most are of no use to any client.
func (t *Topology) survey(ctx context.Context, conn *wire.Conn, brokers []kmsg.MetadataResponseBroker) {
	if len(t.Snapshot().Versions()) == 0 {
		// The first clients wait for this discovery, so the next probe makes another.
		t.discovery.postpone(-discoverEvery)
		return
	}
	var listed []int32
	for _, b := range brokers {
		listed = append(listed, b.NodeID)
	}
	due := t.absences.beginSurvey(listed)
	if !due {
		return
	}
	resp, err := conn.Ask(ctx, kmsg.NewPtrMetadataRequest())
	if err == nil {
		t.absences.note(resp.(*kmsg.MetadataResponse))
	}
}
