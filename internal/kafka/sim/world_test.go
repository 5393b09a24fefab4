package sim

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka"
	"culvert/internal/kafka/kafkatest"
	"culvert/internal/memory"
)

const (
	loadTime = 40 * time.Second
	writers  = 3
	// socketBytes is small, so that many frames are only partly written when a connection breaks.
	socketBytes = 2 << 10
	// settleTime lets the last faults end, and Culvert notice that they have.
	settleTime = time.Minute
)

// world is one run.
type world struct {
	cluster    *kafkatest.Cluster
	topic      *kafkatest.Topic
	proxy      *kafkatest.Proxy
	model      *model
	latency    time.Duration
	start, end time.Time

	depose  atomic.Pointer[kafkatest.Broker] // the next leader to be deposed hands over to this one
	history []string                         // the faults, under the model's lock
}

// simulate runs the world of one seed, and returns it with its model checked.
func simulate(t *testing.T, seed uint64, options kafka.Options) (w *world) {
	t.Helper()
	kafkatest.Run(t, func(_ *testing.T, c *kafkatest.Cluster) {
		root := rand.New(rand.NewPCG(seed, 0))
		w = &world{
			cluster: c,
			topic:   c.CreateTopic("orders", 6),
			model:   newModel(),
			latency: pick(root, 0, time.Millisecond, 20*time.Millisecond),
			start:   time.Now(),
			end:     time.Now().Add(loadTime),
		}
		c.SetIdleLimit(pick(root, time.Second, 2*time.Second, 5*time.Second))
		c.Intercept(kmsg.Produce, w.deposeLeader)
		c.Intercept(kmsg.OffsetCommit, w.recordCommit)
		for _, b := range c.Brokers {
			w.wire(b)
		}
		options.Budgets = memory.NewBudgets(pick[int64](root, 0, 0, 1<<20))
		w.proxy = c.Proxy(options)
		w.run(root)
	})
	return w
}

func (w *world) wire(b *kafkatest.Broker) {
	b.Endpoint().SetLatency(w.latency)
	b.Endpoint().SetBufferBytes(socketBytes)
}

func (w *world) run(root *rand.Rand) {
	var busy, reading sync.WaitGroup
	links, roles := fork(root), fork(root)
	busy.Go(func() { w.breakLinks(links) })
	busy.Go(func() { w.moveRoles(roles) })
	for _, b := range w.cluster.Brokers {
		random := fork(root)
		busy.Go(func() { w.breakBroker(b, random) })
	}
	for id := range writers {
		writer := &writer{world: w, id: id, client: w.proxy.Connect(), random: fork(root)}
		if id == 0 {
			writer.leaveAt = w.start.Add(upTo(root, loadTime))
		}
		busy.Go(writer.run)
	}
	reader := &reader{world: w, client: w.proxy.Connect(), random: fork(root)}
	reading.Go(reader.run)

	busy.Wait()
	w.depose.Store(nil)
	time.Sleep(settleTime)
	reader.settled.Store(true)
	reading.Wait()

	ends := w.proxy.Connect().Do(w.topic.ListOffsets(w.topic.Partitions...))
	if !w.checkCodes(ends, len(w.topic.Partitions), kerr.NotLeaderForPartition) {
		w.model.violate("unhealed: a partition is out of reach %v after the last fault", settleTime)
	}
	for _, p := range w.topic.Partitions {
		log := unpadded(w.topic.Values(p))
		w.model.checkLog(p, log)
		w.model.checkRead(p, reader.read[p], log)
	}
	w.model.checkCommits()
}

// fork gives an actor a generator of its own, so that its choices do not depend on scheduling.
func fork(root *rand.Rand) *rand.Rand { return rand.New(rand.NewPCG(root.Uint64(), 0)) }

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func upTo(random *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(limit) + 1))
}
