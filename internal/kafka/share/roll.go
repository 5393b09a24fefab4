package share

import (
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/wire"
)

// Roll follows the partitions of sessions that a client holds with a broker
// itself. The zero value has none.
type Roll struct {
	sessions map[member]map[wire.TopicPartition]bool
}

// Note takes a request that goes to the broker, and returns the bytes that the Roll now takes.
func (l *Roll) Note(decoded kmsg.Request) (bytes int, err error) {
	const partitionBytes = 96
	r := read(decoded)
	if r.epoch == opening || r.epoch == closing {
		delete(l.sessions, r.member)
	}
	if r.epoch != closing && r.fetch != nil {
		l.update(&r)
	}
	partitions := 0
	for m, session := range l.sessions {
		partitions, bytes = partitions+len(session), bytes+len(m.group)+len(m.id)
	}
	if len(l.sessions) > maxSessions || partitions > wire.MaxPartitions {
		err = fmt.Errorf("more than %d share sessions or %d partitions on one connection", maxSessions, wire.MaxPartitions)
	}
	return bytes + partitions*partitionBytes, err
}

func (l *Roll) update(r *request) {
	if l.sessions == nil {
		l.sessions = map[member]map[wire.TopicPartition]bool{}
	}
	if l.sessions[r.member] == nil {
		l.sessions[r.member] = map[wire.TopicPartition]bool{}
	}
	for _, p := range r.named {
		l.sessions[r.member][p] = true
	}
	for _, p := range r.forgotten {
		delete(l.sessions[r.member], p)
	}
}

// Partitions is Server.SharedPartitions for these sessions.
func (l *Roll) Partitions(decoded kmsg.Request) (group string, partitions []wire.TopicPartition) {
	r := read(decoded)
	return r.group, reach(&r, l.sessions[r.member])
}

// reach returns the partitions that a request names, and those of its session that it would read.
func reach[V any](r *request, session map[wire.TopicPartition]V) []wire.TopicPartition {
	if r.fetch == nil || r.epoch <= opening {
		return r.named
	}
	staying := maps.Clone(session)
	for _, p := range r.forgotten {
		delete(staying, p)
	}
	return slices.AppendSeq(slices.Clip(r.named), maps.Keys(staying))
}
