package wire

import (
	"math"

	"culvert/internal/buffer"
)

// fetchByID is the first version of Fetch that names topics by id.
const fetchByID = 13

// FetchRequest is a consumer's Fetch. Fields that a version lacks have the
// values that a broker assumes.
type FetchRequest struct {
	// ReplicaID is not negative when a broker, not a consumer, asks.
	ReplicaID     int32
	MaxWaitMillis int32
	MinBytes      int32
	MaxBytes      int32
	Isolation     int8
	SessionID     int32
	SessionEpoch  int32
	Partitions    []FetchPartition
	Forgotten     []TopicPartition
	Rack          string
}

// FetchPartition is where and how much a Fetch wants to read of one partition.
type FetchPartition struct {
	TopicPartition
	CurrentEpoch     int32
	LastFetchedEpoch int32
	MaxBytes         int32
	Offset           int64
}

// Scan reads body, reusing the memory of the lists.
func (r *FetchRequest) Scan(body Body) error {
	s, version := body.scanner(), body.Version
	*r = FetchRequest{ReplicaID: -1, MaxBytes: math.MaxInt32, SessionEpoch: -1, Partitions: r.Partitions[:0], Forgotten: r.Forgotten[:0]}
	if version <= 14 {
		r.ReplicaID = s.int32()
	}
	r.MaxWaitMillis, r.MinBytes = s.int32(), s.int32()
	if version >= 3 {
		r.MaxBytes = s.int32()
	}
	if version >= 4 {
		r.Isolation = s.int8()
	}
	if version >= 7 {
		r.SessionID, r.SessionEpoch = s.int32(), s.int32()
	}
	s.partitions(version >= fetchByID, func(topic Topic) {
		p := FetchPartition{TopicPartition: TopicPartition{topic, s.int32()}, CurrentEpoch: -1, LastFetchedEpoch: -1}
		if version >= 9 {
			p.CurrentEpoch = s.int32()
		}
		p.Offset = s.int64()
		if version >= 12 {
			p.LastFetchedEpoch = s.int32()
		}
		if version >= 5 {
			s.int64() // the log start offset, which only followers state
		}
		p.MaxBytes = s.int32()
		s.tags(nil)
		r.Partitions = append(r.Partitions, p)
	})
	if version >= 7 {
		s.partitions(version >= fetchByID, func(topic Topic) {
			r.Forgotten = append(r.Forgotten, TopicPartition{topic, s.int32()})
		})
	}
	if version >= 11 {
		rack := s.string()
		r.Rack = string(body.Frame.Bytes(rack.From, rack.To))
	}
	s.tags(func(tag int) {
		if tag == 1 && version >= 15 {
			r.ReplicaID = s.int32()
		}
	})
	return s.err()
}

// Append appends the request as a consumer's.
func (r *FetchRequest) Append(m *buffer.Message, api API) {
	e, version := encoder{m, api.flexible()}, api.Version
	if version <= 14 {
		e.int32(-1)
	}
	e.int32(r.MaxWaitMillis)
	e.int32(r.MinBytes)
	if version >= 3 {
		e.int32(r.MaxBytes)
	}
	if version >= 4 {
		e.int8(r.Isolation)
	}
	if version >= 7 {
		e.int32(r.SessionID)
		e.int32(r.SessionEpoch)
	}
	e.partitions(version >= fetchByID, len(r.Partitions), func(i int) *Topic { return &r.Partitions[i].Topic }, func(i int) {
		p := &r.Partitions[i]
		e.int32(p.Partition)
		if version >= 9 {
			e.int32(p.CurrentEpoch)
		}
		e.int64(p.Offset)
		if version >= 12 {
			e.int32(p.LastFetchedEpoch)
		}
		if version >= 5 {
			e.int64(-1)
		}
		e.int32(p.MaxBytes)
		e.noTags()
	})
	if version >= 7 {
		e.partitions(version >= fetchByID, len(r.Forgotten),
			func(i int) *Topic { return &r.Forgotten[i].Topic },
			func(i int) { e.int32(r.Forgotten[i].Partition) })
	}
	if version >= 11 {
		e.string(r.Rack)
	}
	e.noTags()
}
