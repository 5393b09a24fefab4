package demo

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// newClient returns an ordinary client. It dials address whatever is
// advertised, since that may be a name for use outside a container.
func newClient(address, id string, options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(options,
		kgo.SeedBrokers(address),
		kgo.ClientID(id),
		kgo.Dialer(func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, address)
		}),
	)...)
}

// listBrokers returns the brokers that an ordinary client is told of.
func listBrokers(ctx context.Context, address string) (brokers []string, err error) {
	client, err := newClient(address, "demo-list")
	if err != nil {
		return nil, err
	}
	defer client.Close()
	response, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, client)
	if err != nil {
		return nil, err
	}
	for _, b := range response.Brokers {
		brokers = append(brokers, fmt.Sprint(b.NodeID, " at ", net.JoinHostPort(b.Host, fmt.Sprint(b.Port))))
	}
	return brokers, nil
}

// readBack consumes all that the brokers hold of tourTopic, and fails unless
// that is exactly the acknowledged records, in order.
func readBack(ctx context.Context, address string, brokers *cluster, acknowledged [partitions]int32) (records int, err error) {
	client, err := newClient(address, "demo-audit", kgo.ConsumeTopics(tourTopic))
	if err != nil {
		return 0, err
	}
	defer client.Close()
	var stored int64
	for _, partition := range brokers.PartitionInfos(tourTopic) {
		stored += partition.HighWatermark
	}
	var read [partitions]int32
	for int64(records) < stored {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return 0, err
		}
		for record := range fetches.RecordsAll() {
			if want := order(record.Partition, read[record.Partition]); string(record.Value) != want {
				return 0, fmt.Errorf("read %q where %q belongs", record.Value, want)
			}
			read[record.Partition]++
			records++
		}
	}
	if read != acknowledged {
		return 0, fmt.Errorf("the partitions hold %v records, but %v were acknowledged", read, acknowledged)
	}
	return records, nil
}

// trickle keeps a producer and a consumer group going until ctx ends, so that
// the status page has something to show.
func trickle(ctx context.Context, address string, brokers *cluster) error {
	shop, err := newClient(address, "demo-shop", kgo.DefaultProduceTopic(liveTopic), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
	if err != nil {
		return err
	}
	defer shop.Close()
	analytics, err := newClient(address, "demo-analytics", kgo.ConsumerGroup("analytics"), kgo.ConsumeTopics(liveTopic))
	if err != nil {
		return err
	}
	defer analytics.Close()

	var consuming sync.WaitGroup
	defer consuming.Wait()
	consuming.Go(func() {
		for ctx.Err() == nil {
			analytics.PollFetches(ctx)
		}
	})
	expire := time.Tick(10 * time.Second)
	for click := 1; ; click++ {
		select {
		case <-ctx.Done():
			return nil
		case <-expire:
			brokers.ApplyRetention()
		case <-time.After(rand.N(200 * time.Millisecond)):
			shop.TryProduce(ctx, kgo.StringRecord(fmt.Sprint("click ", click)), nil)
		}
	}
}
