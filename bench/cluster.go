package main

import (
	"crypto/tls"
	"net"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"culvert/internal/certtest"
	"culvert/test/harness"
)

const (
	topic      = "bench"
	brokers    = 3
	partitions = 12
)

// A cluster is Kafka as a path sees it. Its brokers advertise addresses at which
// they do not listen, so that a path decides what a client finds there.
type cluster struct {
	advertised, bound []string
	// direct is the bootstrap list of a client with nothing in its way.
	direct []string
	// Both are nil without TLS. The brokers and the proxy show the same certificate.
	ca, certificate *certtest.Certificate
}

// embedded describes a cluster that runs in this process for one trial.
type embedded struct {
	brokers, partitions int
	tls                 bool
	options             []kfake.Opt
}

// bottomless returns the usual cluster, whose batches come close to 1 MiB.
func bottomless() embedded {
	return serving(brokers, partitions, batchShape{records: 120, recordBytes: largeRecord})
}

// serving returns a cluster that forgets what is produced, and has batches
// of one shape to fetch from any offset.
func serving(brokers, partitions int, shape batchShape) embedded {
	batch := kfake.SyntheticBatch{Records: shape.records, RecordBytes: shape.recordBytes}
	return embedded{brokers: brokers, partitions: partitions, options: []kfake.Opt{kfake.BlackholeProduce(), kfake.SyntheticFetch(batch)}}
}

// start starts the cluster with partition p on broker p modulo their number.
// Only an exposed one advertises where it listens.
func (e embedded) start(t *testing.T, exposed bool) cluster {
	var c cluster
	listen := func(network, _ string) (net.Listener, error) {
		listener, err := net.Listen(network, harness.Loopback(0))
		if err != nil {
			return nil, err
		}
		c.bound = append(c.bound, listener.Addr().String())
		if exposed {
			return listener, nil
		}
		addr, err := net.ResolveTCPAddr(network, harness.FreeAddr(t))
		return disguised{listener, addr}, err
	}
	options := []kfake.Opt{kfake.ListenFn(listen)}
	if e.tls {
		c.ca = certtest.NewCA(t)
		c.certificate = c.ca.Issue(t, "bench", "127.0.0.1")
		options = append(options, kfake.TLS(&tls.Config{Certificates: []tls.Certificate{*c.certificate.Pair()}}))
	}
	c.advertised = e.serve(t, options...).ListenAddrs()
	c.direct = c.bound
	return c
}

func (e embedded) serve(t *testing.T, options ...kfake.Opt) *kfake.Cluster {
	options = append(options, kfake.NumBrokers(e.brokers), kfake.SeedTopics(int32(e.partitions), topic))
	fake, err := kfake.NewCluster(append(options, e.options...)...)
	harness.Check(t, err)
	t.Cleanup(fake.Close)
	for p := range e.partitions {
		harness.Check(t, fake.MoveTopicPartition(topic, int32(p), int32(p%e.brokers)))
	}
	return fake
}

// columns runs a workload on each path, every trial with a new cluster and a new proxy.
func (e embedded) columns(paths []path, work workload) []column {
	return columns(paths, work, func(t *testing.T, p path) cluster { return e.start(t, p.name == direct.name) })
}

// disguised is a listener that gives another address as its own.
type disguised struct {
	net.Listener
	addr net.Addr
}

func (d disguised) Addr() net.Addr { return d.addr }
