package sim

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/kafkatest"
)

// slowestFetch is a wait of 500 ms and the second that Culvert allows a broker on top.
const slowestFetch = 1500 * time.Millisecond

// reader is a client that consumes the whole topic. While the load lasts, it
// also leaves partitions out and seeks back.
type reader struct {
	*world
	client   *kafkatest.Client
	random   *rand.Rand
	version  int16
	maxBytes int32
	session  *kafkatest.Session // nil for full requests

	read    map[int32][]string
	settled atomic.Bool // nothing is written any more
}

func (r *reader) run() {
	defer func() {
		if damage := recover(); damage != nil {
			r.model.violate("misread: %v", damage)
		}
	}()
	r.read = map[int32][]string{}
	r.version, r.maxBytes = pick[int16](r.random, 4, 11, 17), pick[int32](r.random, 2*socketBytes, 1<<20)
	if r.version >= 7 && r.random.IntN(2) == 0 {
		r.session = new(kafkatest.Session)
	}
	for last := false; !last; time.Sleep(upTo(r.random, 20*time.Millisecond)) {
		last = r.settled.Load()
		records, err := r.fetch(r.position())
		if err != nil {
			r.model.violate("unanswered: a Fetch: %v", err)
			return
		}
		last = last && records == 0
	}
}

func (r *reader) position() kafkatest.Offsets {
	position, restless := kafkatest.Offsets{}, time.Now().Before(r.end)
	for _, p := range r.topic.Partitions {
		if restless && r.random.IntN(100) == 0 {
			r.read[p] = r.read[p][:max(0, len(r.read[p])-3)]
		}
		if !restless || r.random.IntN(20) > 0 {
			position[p] = int64(len(r.read[p]))
		}
	}
	return position
}

func (r *reader) fetch(position kafkatest.Offsets) (records int, err error) {
	request, asked := r.topic.Fetch(position), time.Now()
	if r.session != nil {
		request = r.session.Fetch(r.topic, position)
	}
	request.Version, request.MaxBytes = r.version, r.maxBytes
	response, err := r.client.TryDo(request)
	if err != nil {
		return 0, err
	}
	if took := time.Since(asked); took > slowestFetch {
		r.model.violate("late: a Fetch took %v", took)
	}

	listed := kafkatest.Codes(response)
	if r.session != nil {
		r.session.Answered(response)
	}
	if request.SessionEpoch > 0 { // the answer may leave partitions out, but add none
		maps.DeleteFunc(listed, func(p int32, _ int16) bool { _, wanted := position[p]; return !wanted })
		r.checkCodes(response, len(listed), kerr.NotLeaderForPartition)
	} else {
		r.checkCodes(response, len(position), kerr.NotLeaderForPartition)
	}
	for p, values := range position.Advance(response) {
		r.read[p], records = append(r.read[p], unpadded(values)...), records+len(values)
	}
	r.checkEnds(response.(*kmsg.FetchResponse), position, asked)
	return records, nil
}

// checkEnds judges the watermarks that tell the reader that it has read everything.
// An answer may be as old as the time that it has been under way.
func (r *reader) checkEnds(response *kmsg.FetchResponse, position kafkatest.Offsets, asked time.Time) {
	if r.climate != lying {
		return // Elsewhere an answer can be under way for any time.
	}
	underWay := 100*time.Millisecond + 2*r.latency
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			if offset, wanted := position[p.Partition]; wanted && p.ErrorCode == 0 && p.HighWatermark == offset {
				r.model.checkEnd(p.Partition, offset, asked.Add(-underWay), fmt.Sprintf("at %v, in an answer of version %d with %d bytes for it, session %d",
					time.Since(r.start), r.version, len(p.RecordBatches), response.SessionID))
			}
		}
	}
}

func unpadded(values []string) []string {
	for i, value := range values {
		values[i], _, _ = strings.Cut(value, padding)
	}
	return values
}
