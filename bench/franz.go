package main

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"culvert/test/harness"
)

const (
	smallRecord  = 100
	mediumRecord = 1 * kiB
	largeRecord  = 8 * kiB
)

func payload(size int) []byte {
	value := make([]byte, size)
	rand.Read(value)
	return value
}

// client returns a franz-go client with its defaults, except that it deals
// records out to the partitions in turn, does not compress them and sends no telemetry.
func (e entrance) client(t *testing.T, extra ...kgo.Opt) *kgo.Client {
	return harness.Client(t, e.bootstrap, append([]kgo.Opt{
		kgo.Dialer(e.dial),
		kgo.DisableClientMetrics(),
		kgo.DefaultProduceTopic(topic),
		kgo.RecordPartitioner(kgo.RoundRobinPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
	}, extra...)...)
}

// insider returns a client that goes straight to the brokers, whatever they advertise.
func (c cluster) insider(t *testing.T, extra ...kgo.Opt) *kgo.Client {
	dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
		return c.dial(ctx, network, c.bound[slices.Index(c.advertised, addr)])
	}
	return entrance{cluster: c, bootstrap: strings.Join(c.advertised, ",")}.client(t, append(extra, kgo.Dialer(dial))...)
}

func (c cluster) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	if c.ca == nil {
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
	return (&tls.Dialer{Config: &tls.Config{RootCAs: c.ca.Pool()}}).DialContext(ctx, network, addr)
}

// producing writes large records as fast as they are taken, and counts the bytes acknowledged.
func producing(extra ...kgo.Opt) func(*testing.T, entrance) *load {
	return func(t *testing.T, e entrance) *load {
		client, value, l := e.client(t, extra...), payload(largeRecord), newLoad(t)
		acknowledged := func(_ *kgo.Record, err error) {
			if !l.failed(err) {
				l.done.Add(largeRecord)
			}
		}
		l.repeat(func() error {
			client.Produce(l.ctx, &kgo.Record{Value: value}, acknowledged)
			return nil
		})
		return l
	}
}

// consuming reads every partition as fast as it can, and counts the bytes of values.
func consuming(t *testing.T, e entrance) *load {
	client, l := e.client(t, kgo.ConsumeTopics(topic)), newLoad(t)
	l.repeat(func() error {
		fetches := client.PollFetches(l.ctx)
		fetches.EachRecord(func(r *kgo.Record) { l.done.Add(int64(len(r.Value))) })
		return fetches.Err()
	})
	return l
}
