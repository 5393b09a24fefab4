package interop

import (
	"context"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"culvert/test/clients"
	"culvert/test/harness"
)

func (tr trial) metadata(t *testing.T) {
	want := slices.Repeat([]string{tr.addr}, tr.brokers)
	if *direct {
		want = strings.Split(tr.Direct(), ",")
	}
	got, err := tr.client.Brokers(harness.Context(t))
	harness.Check(t, err)
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("the brokers are %q, want %q", got, want)
	}
}

// roundTrip has the client write p and read it back, and returns what the brokers stored.
func (tr trial) roundTrip(t *testing.T, p clients.Production) []*kgo.Record {
	t.Helper()
	var committed []clients.Record
	for _, batch := range p.Batches {
		if !batch.Abort {
			committed = append(committed, batch.Records...)
		}
	}
	harness.Check(t, tr.client.Produce(harness.Context(t), p))
	stored := tr.awaitStored(t, p.Topic, committed)
	s := subscription(p.Topic)
	s.ReadCommitted = p.TransactionalID != ""
	expect(t, committed, read(t, tr.client, s))
	return stored
}

func acks(level int) func(trial, *testing.T) {
	return func(tr trial, t *testing.T) {
		p := production(tr.Topic(t, partitions), wave("a"))
		p.Acks = level
		tr.roundTrip(t, p)
	}
}

// codec also looks at the log, because a client that misreads the broker's
// versions stops compressing without a word.
func codec(name string) func(trial, *testing.T) {
	return func(tr trial, t *testing.T) {
		p := production(tr.Topic(t, partitions), wave("a"))
		p.Codec = name
		want := slices.Index([]string{"none", "gzip", "snappy", "lz4", "zstd"}, name)
		if !slices.ContainsFunc(tr.roundTrip(t, p), func(r *kgo.Record) bool { return int(r.Attrs.CompressionType()) == want }) {
			t.Errorf("no batch is stored in %s", name)
		}
	}
}

func (tr trial) idempotence(t *testing.T) {
	p := production(tr.Topic(t, partitions), wave("a"))
	p.Idempotent, p.Batches = true, append(p.Batches, clients.Batch{Records: wave("b")})
	if slices.ContainsFunc(tr.roundTrip(t, p), func(r *kgo.Record) bool { return r.ProducerID < 0 }) {
		t.Error("a batch is stored without a producer id")
	}
}

func commitAbortCommit(topic string) clients.Production {
	p := production(topic, wave("first"))
	p.Idempotent, p.TransactionalID = true, topic
	p.Batches = append(p.Batches, clients.Batch{Records: wave("aborted"), Abort: true}, clients.Batch{Records: wave("last")})
	return p
}

func (tr trial) transactions(t *testing.T) {
	tr.roundTrip(t, commitAbortCommit(tr.Topic(t, partitions)))
}

// readCommitted needs only the client's consumer.
func (tr trial) readCommitted(t *testing.T) {
	topic := tr.Topic(t, partitions)
	harness.Check(t, clients.FranzGo(t, tr.Internal(1)).Produce(harness.Context(t), commitAbortCommit(topic)))
	s := subscription(topic)
	s.ReadCommitted = true
	expect(t, slices.Concat(wave("first"), wave("last")), read(t, tr.client, s))
}

func (tr trial) largeRecord(t *testing.T) {
	noise := make([]byte, base64.StdEncoding.DecodedLen(10<<20))
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	large := clients.Record{Partition: 1, Value: base64.StdEncoding.EncodeToString(noise)}
	tr.roundTrip(t, production(tr.Topic(t, partitions), append(wave("small", 0, 2), large)))
}

// reading returns a reader that has reached the end of a topic with one wave in it.
func (tr trial) reading(t *testing.T) (topic string, r *reader) {
	t.Helper()
	topic = tr.Topic(t, partitions)
	tr.write(t, topic, wave("a"))
	r = read(t, tr.client, subscription(topic))
	expect(t, wave("a"), r)
	return topic, r
}

func (tr trial) seek(t *testing.T) {
	topic, r := tr.reading(t)
	for p := range int32(partitions) {
		offset := 5 + int64(p)
		r.do(t, func(ctx context.Context) error { return r.consumer.(clients.Seeker).SeekTo(ctx, p, offset) })
		expect(t, wave("a", p)[offset:], r)
	}
	tr.write(t, topic, wave("b"))
	expect(t, wave("b"), r)
}

func (tr trial) pause(t *testing.T) {
	topic, r := tr.reading(t)
	setPaused := func(paused bool) {
		r.do(t, func(ctx context.Context) error { return r.consumer.(clients.Pauser).SetPaused(ctx, 0, paused) })
	}
	setPaused(true)
	// Some clients still deliver a fetch that was under way, so those end first.
	tr.write(t, topic, wave("b", 1, 2))
	expect(t, wave("b", 1, 2), r)
	expectNothing(t, r)

	tr.write(t, topic, wave("c"))
	expect(t, wave("c", 1, 2), r)
	expectNothing(t, r)
	setPaused(false)
	expect(t, wave("c", 0), r)
}

func (tr trial) admin(t *testing.T) {
	ctx, admin, truth, topic := harness.Context(t), tr.client.(clients.Admin), tr.Admin(t), harness.Name(t)
	harness.Check(t, admin.CreateTopic(ctx, topic, 5))
	tr.AwaitTopic(t, topic, 5)

	value, err := admin.TopicConfig(ctx, topic, "min.insync.replicas")
	if value != "2" || err != nil {
		t.Errorf("min.insync.replicas is %q, %v, want 2", value, err)
	}

	// Names that differ by one in their last letter have different coordinators.
	groups := []string{topic + "0", topic + "1", topic + "2"}
	for _, group := range groups {
		harness.Check(t, truth.CommitAllOffsets(ctx, group, kadm.Offsets{topic: {0: {Topic: topic, LeaderEpoch: -1}}}))
	}
	listed, err := admin.Groups(ctx)
	harness.Check(t, err)
	listed = slices.DeleteFunc(listed, func(group string) bool { return !strings.HasPrefix(group, topic) })
	if slices.Sort(listed); !slices.Equal(listed, groups) {
		t.Errorf("the groups are %q, want %q", listed, groups)
	}

	harness.Check(t, admin.DeleteTopic(ctx, topic))
	harness.Eventually(t, "the deletion", func() error {
		if topics, err := truth.ListTopics(ctx); err != nil || topics.Has(topic) {
			return fmt.Errorf("%s is still listed (%w)", topic, err)
		}
		return nil
	})
}
