// Package kafkatest runs Culvert against a scripted Kafka cluster, in memory
// and in virtual time.
//
//	kafkatest.Run(t, func(t *testing.T, c *kafkatest.Cluster) {
//		topic := c.CreateTopic("orders", 3)
//		client := c.Proxy(kafka.Options{}).Connect()
//		c.Brokers[1].Endpoint().Freeze()
//		codes := kafkatest.Codes(client.Do(topic.ListOffsets(0, 1, 2)))
//	})
//
// The cluster's state is kfake's. In front of it, each broker has a network
// layer like Kafka's own, which a test can watch and script. A test fails if a
// real broker's address or id reaches a client, or if a connection, a goroutine
// or a byte of the memory budget outlives its use.
package kafkatest

import (
	"fmt"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/memnet"
)

// FirstBrokerID is the id of Cluster.Brokers[0]. It is far from any virtual
// id, so that a real one is recognised wherever it shows.
const FirstBrokerID = 101

// ClusterID is the id of every Cluster.
const ClusterID = "ours"

// Cluster is a scripted Kafka cluster on a network of its own.
type Cluster struct {
	Net *memnet.Network
	// Fake holds the state, and can inject error codes. Its nodes are added and
	// removed through the Cluster.
	Fake *kfake.Cluster
	// Brokers have ascending ids. The last of those that the cluster starts
	// with is the controller.
	Brokers []*Broker

	t       *testing.T
	serving sync.WaitGroup
	doors   []*door // by broker id
	proxies int

	mu           sync.Mutex // guards the fields below and those of every Broker
	calls        []*Call
	interceptors []*interceptor
	idleLimit    time.Duration
}

// Run calls test in a synctest bubble, with a cluster of three brokers.
func Run(t *testing.T, test func(t *testing.T, c *Cluster), options ...kfake.Opt) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, NewCluster(t, 3, options...)) })
}

// NewCluster starts a cluster that lasts until the test ends. It must be called
// in a synctest bubble.
func NewCluster(t *testing.T, brokers int, options ...kfake.Opt) *Cluster {
	t.Helper()
	c := &Cluster{Net: memnet.New(), t: t, idleLimit: 10 * time.Minute}

	// kfake numbers its nodes from zero and never moves its controller, so the
	// high ids come from starting too many nodes and removing the first.
	var err error
	c.Fake, err = kfake.NewCluster(append(slices.Clip(options),
		kfake.NumBrokers(FirstBrokerID+brokers), kfake.ListenFn(c.newDoor), kfake.ClusterID(ClusterID))...)
	c.must(err)
	t.Cleanup(c.close)
	for id := range int32(FirstBrokerID) {
		c.must(c.Fake.RemoveNode(id))
	}
	for _, door := range c.doors[FirstBrokerID:] {
		c.startBroker(door)
	}
	c.refuseNeedlessLogins()
	return c
}

// refuseNeedlessLogins does what Kafka does on a listener without SASL, where
// kfake would list its mechanisms.
func (c *Cluster) refuseNeedlessLogins() {
	node := c.Brokers[0].door.enter()
	defer node.Close()
	if _, err := exchange(node, DefaultClientID, kmsg.NewPtrMetadataRequest()); err == nil {
		c.Intercept(kmsg.SASLHandshake, func(call *Call) kmsg.Response {
			return &kmsg.SASLHandshakeResponse{Version: call.Request.GetVersion(), ErrorCode: kerr.IllegalSaslState.Code}
		})
	}
}

// Seeds returns the brokers' addresses.
func (c *Cluster) Seeds() []string {
	var seeds []string
	for _, b := range c.Brokers {
		seeds = append(seeds, b.Address())
	}
	return seeds
}

// Broker returns the broker with the given id.
func (c *Cluster) Broker(id int32) *Broker {
	return c.Brokers[slices.IndexFunc(c.Brokers, func(b *Broker) bool { return b.ID == id })]
}

// AddBroker starts one more broker. Every partition gets a new, random leader.
func (c *Cluster) AddBroker() *Broker {
	id, _, err := c.Fake.AddNode(int32(len(c.doors)), 0)
	c.must(err)
	return c.startBroker(c.doors[id])
}

// RemoveBroker stops a broker and takes it out of the cluster's metadata. Every
// partition gets a new, random leader. The controller cannot be removed.
func (c *Cluster) RemoveBroker(b *Broker) {
	b.Stop()
	c.must(c.Fake.RemoveNode(b.ID))
	c.Brokers = slices.DeleteFunc(slices.Clone(c.Brokers), func(other *Broker) bool { return other == b })
}

// Coordinator returns the coordinator of a group or a transactional id.
func (c *Cluster) Coordinator(key string) *Broker { return c.Broker(c.Fake.CoordinatorFor(key)) }

// KeyOn returns a group or transactional id that starts with prefix and has b as its coordinator.
func (c *Cluster) KeyOn(b *Broker, prefix string) string {
	for i := 0; ; i++ {
		if key := fmt.Sprintf("%s-%d", prefix, i); c.Coordinator(key) == b {
			return key
		}
	}
}

// MoveCoordinator gives key another coordinator. Other keys may move with it.
func (c *Cluster) MoveCoordinator(key string) {
	for old := c.Coordinator(key); c.Coordinator(key) == old; {
		c.Fake.RehashCoordinators()
	}
}

// SetIdleLimit sets connections.max.idle.ms, which is ten minutes at first. It
// applies to each connection from its next activity on.
func (c *Cluster) SetIdleLimit(limit time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.idleLimit = limit
}

// IdleLimit returns connections.max.idle.ms.
func (c *Cluster) IdleLimit() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.idleLimit
}

// SetLatency sets the one-way delay of new connections to every broker.
func (c *Cluster) SetLatency(oneWay time.Duration) {
	for _, b := range c.Brokers {
		b.Endpoint().SetLatency(oneWay)
	}
}

func (c *Cluster) newDoor(string, string) (net.Listener, error) {
	d := newDoor(int32(len(c.doors)))
	c.doors = append(c.doors, d)
	return d, nil
}

func (c *Cluster) close() {
	for _, b := range c.Brokers {
		b.Stop()
	}
	c.Fake.Close()
	c.serving.Wait()
}

func (c *Cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// Many returns n, or a tenth of it under the race detector, which is that much slower.
func Many(n int) int {
	if raceDetector {
		return n / 10
	}
	return n
}
