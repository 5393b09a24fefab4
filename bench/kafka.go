package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"culvert/test/harness"
)

// backlog is the number of records in a topic that consumers read: 2 GiB by default.
func backlog() int { return int(options.duration.Seconds() * 2 * giB / mediumRecord) }

// realKafka is the cluster that the rows of its group share.
type realKafka struct {
	*harness.Kafka
	cluster
	// Each has twelve partitions. All the records of hot are in its first.
	even, hot string
}

func kafkaGroup() group {
	k := new(realKafka)
	newRow := func(name, title string, work workload) row {
		return row{
			name: name, title: title,
			columns: columns(slices.Concat([]path{direct, plainHAProxy}, culverts()), work, func(*testing.T, path) cluster { return k.cluster }),
			metrics: []metric{throughput, cpuPerGiB},
			bars: []bar{
				{metric: throughput, subject: culvertName, baseline: plainHAProxy.name, limit: 0.9, stretch: 1},
				{metric: cpuPerGiB, subject: culvertName, baseline: plainHAProxy.name},
			},
		}
	}
	return group{name: "kafka", repeats: 3, prepare: k.prepare, rows: []row{
		newRow("produce", "Producer, even load", k.producer(partitions)),
		newRow("produce-hot", "Producer, one partition", k.producer(1)),
		newRow("consume", "Consumer, even load", consumer(harness.Kafka4, &k.even)),
		newRow("consume-hot", "Consumer, one hot partition", consumer(harness.Kafka4, &k.hot)),
		newRow("consume-hot-3.9", "The same with the 3.9 client", consumer(harness.Kafka3, &k.hot)),
	}}
}

func (k *realKafka) start(t *testing.T, jvmFlags string) {
	k.startWith(t, harness.KafkaOptions{JVM: jvmFlags, Properties: []string{"min.insync.replicas=1", "log.segment.delete.delay.ms=0"}})
}

func (k *realKafka) startWith(t *testing.T, settings harness.KafkaOptions) {
	settings.Unguarded = true // Each path takes the advertised addresses for itself.
	for _, id := range harness.BrokerIDs {
		addr := harness.FreeAddr(t)
		k.advertised = append(k.advertised, addr)
		// Port 0 stands for the one that the listener has.
		settings.Properties = append(settings.Properties, fmt.Sprintf("%d:advertised.listeners=CLIENT://%s,INTERNAL://127.0.0.1:0", id, addr))
	}
	k.Kafka = harness.StartKafka(t, settings)
	k.bound, k.direct = strings.Split(k.Seeds(), ","), strings.Split(k.Direct(), ",")
}

func (k *realKafka) prepare(t *testing.T) {
	k.start(t, "-Xms512m -Xmx512m -XX:TieredStopAtLevel=4")
	k.even, k.hot = k.filled(t, partitions), k.filled(t, 1)

	// The first trial is not to pay for the brokers' compilers or for the offsets topic.
	t.Run("warm-up", func(t *testing.T) {
		k.producer(partitions)(t, direct.open(t, k.cluster))
		consumer(harness.Kafka4, &k.even)(t, direct.open(t, k.cluster))
	})
}

// topic has one replica, since replication would take the cores and so hide the proxy's cost.
func (k *realKafka) topic(t *testing.T, partitions int32) string {
	var replicas [][]int32
	for p := range partitions {
		replicas = append(replicas, []int32{harness.Leader(p)})
	}
	return k.TopicOn(t, replicas)
}

// filled returns a topic whose backlog is spread over so many of its partitions.
func (k *realKafka) filled(t *testing.T, used int32) string {
	name, value, ctx := k.topic(t, partitions), payload(mediumRecord), harness.Context(t)
	client := direct.open(t, k.cluster).client(t, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchMaxBytes(256*kiB))
	defer client.Close()
	written := kgo.AbortingFirstErrPromise(client)
	for i := range int32(backlog()) {
		client.Produce(ctx, &kgo.Record{Topic: name, Partition: i % used, Value: value}, written.Promise())
	}
	harness.Check(t, written.Err())
	return name
}

func (k *realKafka) producer(partitions int32) workload {
	return func(t *testing.T, e entrance) sample {
		name, admin := k.topic(t, partitions), k.Admin(t)
		t.Cleanup(func() {
			_, err := admin.DeleteTopic(context.Background(), name)
			harness.Check(t, err)
		})
		return javaProducer(t, name, mediumRecord).measure(t, e)
	}
}

// consumer takes the topic by reference, since it is made after the rows.
func consumer(version string, topic *string) workload {
	return func(t *testing.T, e entrance) sample {
		return javaConsumer(t, version, *topic, backlog(), mediumRecord).measure(t, e)
	}
}
