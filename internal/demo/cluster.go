package demo

import (
	"errors"
	"maps"
	"net"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	brokerCount = 3
	partitions  = 6
	// The tour writes to tourTopic, and the traffic after it to liveTopic.
	tourTopic = "orders"
	liveTopic = "clicks"
)

// cluster is the embedded brokers, and the means to trouble them.
type cluster struct {
	*kfake.Cluster
	ports []*port // The index is the broker's id.

	mu sync.Mutex
	// received counts the records of tourTopic that reached each broker, by partition.
	received [brokerCount]map[int32]int
}

func startCluster() (*cluster, error) {
	c := new(cluster)
	var err error
	c.Cluster, err = kfake.NewCluster(
		kfake.NumBrokers(brokerCount),
		kfake.ClusterID("culvert-demo"),
		kfake.AllowAutoTopicCreation(),
		kfake.DefaultNumPartitions(partitions),
		kfake.SeedTopics(partitions, tourTopic),
		kfake.ListenFn(func(network, address string) (net.Listener, error) {
			listener, err := net.Listen(network, address)
			if err != nil {
				return nil, err
			}
			p := newPort(listener)
			c.ports = append(c.ports, p)
			return p, nil
		}),
	)
	if err != nil {
		return nil, err
	}
	err = errors.Join(
		c.CreateTopic(liveTopic, partitions, map[string]string{"retention.ms": "60000"}),
		c.placeLeaders(tourTopic, 0),
		c.placeLeaders(liveTopic, 0),
	)
	if err != nil {
		c.close()
		return nil, err
	}
	c.ControlKey(kmsg.Produce.Int16(), c.witness)
	return c, nil
}

func (c *cluster) close() {
	for _, p := range c.ports {
		p.freeze(false)
	}
	c.Close()
}

// placeLeaders deals a topic's partitions out to the brokers, beginning with first.
func (c *cluster) placeLeaders(topic string, first int32) error {
	for partition := range int32(partitions) {
		if err := c.MoveTopicPartition(topic, partition, (first+partition)%brokerCount); err != nil {
			return err
		}
	}
	return nil
}

// witness sees each Produce as a broker gets it, and leaves the answer to the broker.
func (c *cluster) witness(request kmsg.Request) (kmsg.Response, error, bool) { //nolint:revive // kfake sets the order.
	c.KeepControl()
	broker := c.CurrentNode()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.received[broker] == nil {
		c.received[broker] = make(map[int32]int)
	}
	for _, topic := range request.(*kmsg.ProduceRequest).Topics {
		for _, partition := range topic.Partitions {
			var batch kmsg.RecordBatch
			if topic.Topic == tourTopic && batch.ReadFrom(partition.Records) == nil {
				c.received[broker][partition.Partition] += int(batch.NumRecords)
			}
		}
	}
	return nil, nil, false
}

// served returns what a broker has been sent of tourTopic.
func (c *cluster) served(broker int) (partitions []int32, records int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, n := range c.received[broker] {
		records += n
	}
	return slices.Sorted(maps.Keys(c.received[broker])), records
}
