package sim

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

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
	// healTime is how long after the last fault a client may still fail. One whose
	// connection to a broker was dropped waits for its own timeout of 30 s.
	healTime = 40 * time.Second
)

// world is one run.
type world struct {
	cluster    *kafkatest.Cluster
	topic      *kafkatest.Topic
	proxy      *kafkatest.Proxy
	model      *model
	climate    climate
	latency    time.Duration
	realIDs    bool // The writers name a library that is shown them.
	start, end time.Time

	depose    atomic.Pointer[kafkatest.Broker] // the next leader to be deposed hands over to this one
	exhausted atomic.Bool                      // Culvert can open no connection
	dropped   atomic.Bool                      // some connection was lost without a word
	history   []string                         // the faults, under the model's lock
}

// simulate runs the world of one seed, and returns it with its model checked.
func simulate(t *testing.T, seed uint64, climate climate, options kafka.Options) (w *world) {
	t.Helper()
	kafkatest.Run(t, func(_ *testing.T, c *kafkatest.Cluster) {
		root := rand.New(rand.NewPCG(seed, 0))
		w = &world{
			cluster: c,
			climate: climate,
			topic:   c.CreateTopic("orders", 6),
			model:   newModel(),
			latency: pick(root, 0, time.Millisecond, 20*time.Millisecond),
			start:   time.Now(),
			end:     time.Now().Add(loadTime),
		}
		if climate != slow { // There, the limit would close the connections that pause.
			c.SetIdleLimit(pick(root, time.Second, 2*time.Second, 5*time.Second))
		}
		options.Dial, w.realIDs = w.dial, seed/4%2 == 1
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
	if w.climate != lying {
		b.Endpoint().SetBufferBytes(socketBytes)
	}
}

func (w *world) run(root *rand.Rand) {
	var troubles, writing, reading sync.WaitGroup
	for _, trouble := range w.troubles() {
		random := fork(root)
		troubles.Go(func() { trouble(random) })
	}
	var survivors []*writer
	for id := range writers {
		writer := &writer{world: w, id: id, random: fork(root)}
		if id == 0 {
			writer.leaveAt = w.start.Add(upTo(root, loadTime))
		} else {
			survivors = append(survivors, writer)
		}
		writing.Go(writer.run)
	}
	reader := &reader{world: w, client: w.proxy.Connect(), random: fork(root)}
	reading.Go(reader.run)

	troubles.Wait()
	w.depose.Store(nil)
	healed := time.Now().Add(healTime)
	writing.Wait()
	time.Sleep(time.Until(healed))
	for _, writer := range survivors {
		writer.wantServed()
	}
	reader.settled.Store(true)
	reading.Wait()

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
