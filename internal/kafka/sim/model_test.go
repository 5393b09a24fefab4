package sim

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// verdict is what a client was told about a write.
type verdict int

const (
	unknown verdict = iota // error 7, acks=0, or the client left first
	acknowledged
	refused
)

// write is one record for one partition.
type write struct {
	client, serial int
	partition      int32
	verdict        verdict
	code           int16
	offset         int64
	// deposed means that a broker stored it and then said that it was not the leader.
	deposed bool
	// unwarned is set for a write without acks whose connection Culvert never closed.
	unwarned bool
}

func (w *write) value() string { return fmt.Sprintf("%d/%d/%d", w.client, w.serial, w.partition) }

// model gathers what clients were told and judges it by the brokers' logs.
type model struct {
	mu         sync.Mutex
	writes     map[string]*write
	commits    map[string][]int64 // by group, the acknowledged offsets in the client's order
	stored     map[string][]int64 // by group, the offsets in the order that they were stored
	ends       map[int32][]end    // by partition, as acknowledgements told them
	violations []string
}

// end is a place that a partition was known to have reached.
type end struct {
	offset int64
	at     time.Time
}

func newModel() *model {
	return &model{writes: map[string]*write{}, commits: map[string][]int64{}, stored: map[string][]int64{}, ends: map[int32][]end{}}
}

func (m *model) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
}

func (m *model) violate(format string, args ...any) {
	m.update(func() { m.violations = append(m.violations, fmt.Sprintf(format, args...)) })
}

func (m *model) told(w *write, code int16, offset int64) {
	verdict := refused
	switch code {
	case 0:
		verdict = acknowledged
	case kerr.RequestTimedOut.Code:
		verdict = unknown
	case kerr.NotLeaderForPartition.Code, kerr.OutOfOrderSequenceNumber.Code:
	default:
		m.violate("surprise: %s got code %d", w.value(), code)
	}
	m.update(func() {
		w.verdict, w.code, w.offset = verdict, code, offset
		if verdict == acknowledged {
			m.ends[w.partition] = append(m.ends[w.partition], end{offset + 1, time.Now()})
		}
	})
}

// checkEnd judges a reader's conclusion that a partition ends at an offset, by
// what had been acknowledged before the given time.
func (m *model) checkEnd(partition int32, offset int64, before time.Time, where string) {
	var ends []end
	m.update(func() { ends = m.ends[partition] })
	if i := slices.IndexFunc(ends, func(e end) bool { return e.offset > offset && e.at.Before(before) }); i >= 0 {
		m.violate("made up: partition %d was said to end at %d, %v too late, %s", partition, offset, before.Sub(ends[i].at), where)
	}
}

// checkLog judges one partition. Only records that their client takes for stored have to be in
// order: closing a connection does not recall what a broker has yet to read.
func (m *model) checkLog(partition int32, log []string) {
	offsets, latest := map[string]int64{}, map[int]*write{}
	for offset, value := range log {
		w := m.writes[value]
		if _, again := offsets[value]; again {
			m.violate("duplicated: %s is at offsets %d and %d", value, offsets[value], offset)
			continue
		}
		offsets[value] = int64(offset)
		switch {
		case w == nil || w.partition != partition:
			m.violate("invented: partition %d holds %s", partition, value)
		case w.verdict == refused && !w.deposed:
			m.violate("denied: %s is stored, but got code %d", value, w.code)
		case w.verdict == acknowledged || w.unwarned:
			if before := latest[w.client]; before != nil && before.serial > w.serial {
				m.violate("reordered: %s is stored after %s", value, before.value())
			}
			latest[w.client] = w
		}
	}
	for value, w := range m.writes {
		if offset, held := offsets[value]; w.partition == partition && w.verdict == acknowledged && (!held || offset != w.offset) {
			m.violate("lost: %s is not at offset %d, as its client was told", value, w.offset)
		} else if w.partition == partition && w.unwarned && !held {
			m.violate("swallowed: %s is not stored, and its client had no sign of that", value)
		}
	}
}

// checkCommits judges every group. A commit may be repeated, but an
// acknowledged one never has the last word over a later one.
func (m *model) checkCommits() {
	for group, acknowledged := range m.commits {
		place := map[int64]int{}
		for i, offset := range m.stored[group] {
			place[offset] = i + 1
		}
		for i, offset := range acknowledged {
			if place[offset] == 0 {
				m.violate("lost: commit %d of %s", offset, group)
			} else if i > 0 && place[offset] < place[acknowledged[i-1]] {
				m.violate("reordered: commit %d of %s overwrote %d", acknowledged[i-1], group, offset)
			}
		}
	}
}

func (m *model) checkRead(partition int32, read, log []string) {
	if !slices.Equal(read, log) {
		m.violate("misread: the %d records read from partition %d are not the %d that it holds", len(read), partition, len(log))
	}
}
