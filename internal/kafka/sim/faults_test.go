package sim

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/kafkatest"
	"culvert/internal/memnet"
)

// longestFault is above the time in which Culvert finds a broker silent.
const longestFault = 7 * time.Second

func (w *world) note(format string, args ...any) {
	w.model.update(func() {
		w.history = append(w.history, fmt.Sprintf("%8.3fs ", time.Since(w.start).Seconds())+fmt.Sprintf(format, args...))
	})
}

// every calls fault at random moments, at most gap apart, until the load ends.
func (w *world) every(gap time.Duration, random *rand.Rand, fault func()) {
	for time.Sleep(upTo(random, gap)); time.Now().Before(w.end); time.Sleep(upTo(random, gap)) {
		fault()
	}
}

// breakLinks cuts, stalls and drops Culvert's connections to brokers.
func (w *world) breakLinks(random *rand.Rand) {
	var stalls sync.WaitGroup
	defer stalls.Wait()
	w.every(600*time.Millisecond, random, func() {
		which, kind, up := random.Float64(), random.IntN(10), random.IntN(2) == 0
		offset, length := random.IntN(pick(random, 10, 200, 4*socketBytes)), upTo(random, longestFault)
		links := w.proxy.Upstream()
		if len(links) == 0 || w.climate == slow && kind != 8 {
			return
		}
		link := links[int(which*float64(len(links)))]
		stream := map[bool]*memnet.Stream{true: link.Up, false: link.Down}[up]
		name := fmt.Sprintf("%v-%v", link.Client, link.Server)
		switch {
		case kind < 7:
			w.note("cut %s after %d bytes (up: %t)", name, offset, up)
			stream.CutAfter(offset)
		case kind < 8:
			w.note("reset %s", name)
			link.Reset()
		case kind < 9:
			w.note("stall %s after %d bytes for %v (up: %t)", name, offset, length, up)
			stream.StallAfter(offset)
			stalls.Go(func() {
				time.Sleep(length)
				link.Thaw()
			})
		case length < longestFault/4:
			w.note("drop %s", name)
			w.dropped.Store(true)
			link.Drop()
		}
	})
}

// breakBroker hangs and restarts one broker.
func (w *world) breakBroker(b *kafkatest.Broker, random *rand.Rand) {
	w.every(30*time.Second, random, func() {
		kind, length := random.IntN(5), upTo(random, pick(random, 100*time.Millisecond, longestFault))
		if w.climate == slow {
			kind %= 3
		}
		switch kind {
		case 0, 1:
			w.note("freeze %v for %v", b, length)
			b.Endpoint().Freeze()
			time.Sleep(length)
			b.Endpoint().Restore()
		case 2:
			w.note("slow %v down for %v", b, length)
			defer b.Intercept(kafkatest.AnyKey, func(call *kafkatest.Call) kmsg.Response {
				time.Sleep(length / 10)
				return call.Execute()
			})()
			time.Sleep(length)
		default:
			w.note("stop %v for %v", b, length)
			b.Stop()
			time.Sleep(length)
			// One broker keeps its name, or the seeds could all be wrong.
			if kind == 3 && b.ID != kafkatest.FirstBrokerID {
				b.Relocate()
			} else {
				b.Renumber()
			}
			w.wire(b)
		}
	})
}

// moveRoles hands partitions and groups to other brokers.
func (w *world) moveRoles(random *rand.Rand) {
	w.every(time.Second, random, func() {
		p, to := pick(random, w.topic.Partitions...), pick(random, w.cluster.Brokers...)
		switch random.IntN(5) {
		case 0:
			w.note("move the coordinators")
			w.cluster.Fake.RehashCoordinators()
		case 1:
			w.note("depose the leader of the next write with acks=all")
			w.depose.Store(to)
		default:
			w.note("move partition %d to %v", p, to)
			w.topic.Move(p, to)
		}
	})
}

// deposeLeader is a leader that loses its partition while it waits for its
// followers: the batch is stored, and the answer is NOT_LEADER_OR_FOLLOWER.
func (w *world) deposeLeader(call *kafkatest.Call) kmsg.Response {
	request := call.Request.(*kmsg.ProduceRequest)
	response, ok := call.Execute().(*kmsg.ProduceResponse)
	if !ok {
		return nil
	}
	if answer := &response.Topics[0].Partitions[0]; call.ClientID != kafkatest.NeighbourID && request.Acks == -1 && answer.ErrorCode == 0 {
		if successor := w.depose.Swap(nil); successor != nil {
			value := unpadded(kafkatest.Values(request.Topics[0].Partitions[0].Records))[0]
			w.model.update(func() { w.model.writes[value].deposed = true })
			w.topic.Move(answer.Partition, successor)
			answer.ErrorCode = kerr.NotLeaderForPartition.Code
		}
	}
	return response
}

// recordCommit notes the order in which commits are stored. It leaves out those
// that a broker reads from a connection that Culvert has given up.
func (w *world) recordCommit(call *kafkatest.Call) kmsg.Response {
	request, wanted := call.Request.(*kmsg.OffsetCommitRequest), call.Link.ClientOpen()
	response := call.Execute()
	if response != nil && wanted && kafkatest.Codes(response)[0] == 0 {
		w.model.update(func() {
			w.model.stored[request.Group] = append(w.model.stored[request.Group], request.Topics[0].Partitions[0].Offset)
		})
	}
	return response
}
