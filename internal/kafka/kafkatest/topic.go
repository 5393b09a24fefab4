package kafkatest

import (
	"maps"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Topic is a topic of a Cluster. Its methods act on the cluster directly,
// unrecorded and untouched by faults, or build requests for a client to send.
type Topic struct {
	Name string
	ID   [16]byte
	// Partitions lists 0 to n-1.
	Partitions []int32

	cluster *Cluster
}

// CreateTopic creates a topic whose partition p is led by Brokers[p%len(Brokers)].
func (c *Cluster) CreateTopic(name string, partitions int) *Topic {
	c.t.Helper()
	c.must(c.Fake.CreateTopic(name, int32(partitions), map[string]string{"max.message.bytes": "1000000000"}))
	topic := &Topic{Name: name, ID: c.Fake.TopicInfo(name).TopicID, cluster: c}
	for p := range int32(partitions) {
		topic.Partitions = append(topic.Partitions, p)
		topic.Move(p, c.Brokers[int(p)%len(c.Brokers)])
	}
	return topic
}

// Leader returns a partition's leader.
func (t *Topic) Leader(partition int32) *Broker {
	return t.cluster.Broker(t.cluster.Fake.LeaderFor(t.Name, partition))
}

// Epoch returns a partition's leader epoch.
func (t *Topic) Epoch(partition int32) int32 {
	return t.cluster.Fake.PartitionInfo(t.Name, partition).Epoch
}

// Move elects a partition's leader and raises its epoch.
func (t *Topic) Move(partition int32, to *Broker) {
	t.cluster.must(t.cluster.Fake.MoveTopicPartition(t.Name, partition, to.ID))
}

// Append stores one batch. It does not work in a cluster that wants a login.
func (t *Topic) Append(partition int32, values ...string) {
	t.cluster.t.Helper()
	t.askLeader(partition, t.Produce(Batches{partition: Batch(values...)}))
}

// Values returns all that a partition holds. It does not work in a cluster that wants a login.
func (t *Topic) Values(partition int32) []string {
	t.cluster.t.Helper()
	request := t.Fetch(Offsets{partition: 0})
	request.MaxWaitMillis, request.MaxBytes = 0, math.MaxInt32
	request.Topics[0].Partitions[0].PartitionMaxBytes = math.MaxInt32
	return Offsets{}.Advance(t.askLeader(partition, request))[partition]
}

func (t *Topic) askLeader(partition int32, request kmsg.Request) kmsg.Response {
	t.cluster.t.Helper()
	node := t.Leader(partition).door.enter()
	defer node.Close()
	response, err := exchange(node, DefaultClientID, request)
	t.cluster.must(err)
	t.cluster.must(kerr.ErrorForCode(Codes(response)[partition]))
	return response
}

// Batches holds a record batch for each of some partitions.
type Batches map[int32][]byte

// Produce returns a request in version 11, with acks=all and a timeout of 30 s.
func (t *Topic) Produce(batches Batches) *kmsg.ProduceRequest {
	topic := kmsg.ProduceRequestTopic{Topic: t.Name, TopicID: t.ID}
	for _, p := range slices.Sorted(maps.Keys(batches)) {
		topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Partition: p, Records: batches[p]})
	}
	return &kmsg.ProduceRequest{Version: 11, Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{topic}}
}

// Write returns a [Topic.Produce] of one record, not idempotent, for each of the partitions.
func (t *Topic) Write(value string, partitions ...int32) *kmsg.ProduceRequest {
	batches := Batches{}
	for _, p := range partitions {
		batches[p] = Batch(value)
	}
	return t.Produce(batches)
}

// Offsets is a consumer's position in some partitions.
type Offsets map[int32]int64

// Start returns offset 0 of every partition.
func (t *Topic) Start() Offsets {
	offsets := Offsets{}
	for _, p := range t.Partitions {
		offsets[p] = 0
	}
	return offsets
}

// Fetch returns a request in version 12, without a session or epochs, and with
// the Java consumer's limits: a wait of 500 ms, 50 MiB, and 1 MiB a partition.
func (t *Topic) Fetch(offsets Offsets) *kmsg.FetchRequest {
	topic := kmsg.FetchRequestTopic{Topic: t.Name, TopicID: t.ID}
	for _, p := range slices.Sorted(maps.Keys(offsets)) {
		partition := kmsg.NewFetchRequestTopicPartition()
		partition.Partition, partition.FetchOffset, partition.PartitionMaxBytes = p, offsets[p], 1<<20
		topic.Partitions = append(topic.Partitions, partition)
	}
	request := V(12, kmsg.NewPtrFetchRequest())
	request.ReplicaID, request.SessionEpoch = -1, -1
	request.MaxWaitMillis, request.MinBytes, request.MaxBytes = 500, 1, 50<<20
	request.Topics = []kmsg.FetchRequestTopic{topic}
	return request
}

// ListOffsets returns a request for the end of some partitions, in version 7.
func (t *Topic) ListOffsets(partitions ...int32) *kmsg.ListOffsetsRequest {
	topic := kmsg.ListOffsetsRequestTopic{Topic: t.Name}
	for _, p := range partitions {
		partition := kmsg.NewListOffsetsRequestTopicPartition()
		partition.Partition, partition.Timestamp = p, -1
		topic.Partitions = append(topic.Partitions, partition)
	}
	request := V(7, kmsg.NewPtrListOffsetsRequest())
	request.ReplicaID, request.Topics = -1, []kmsg.ListOffsetsRequestTopic{topic}
	return request
}

// Metadata returns a request for the topic, in version 12.
func (t *Topic) Metadata() *kmsg.MetadataRequest {
	return &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: &t.Name}}}
}

// Commit returns a request that commits offsets for a group without members, in version 8.
func (t *Topic) Commit(group string, offsets Offsets) *kmsg.OffsetCommitRequest {
	topic := kmsg.OffsetCommitRequestTopic{Topic: t.Name, TopicID: t.ID}
	for _, p := range slices.Sorted(maps.Keys(offsets)) {
		partition := kmsg.NewOffsetCommitRequestTopicPartition()
		partition.Partition, partition.Offset = p, offsets[p]
		topic.Partitions = append(topic.Partitions, partition)
	}
	request := V(8, kmsg.NewPtrOffsetCommitRequest())
	request.Group, request.Generation, request.Topics = group, -1, []kmsg.OffsetCommitRequestTopic{topic}
	return request
}
