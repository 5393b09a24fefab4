package interop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"culvert/test/clients"
	"culvert/test/harness"
)

const (
	// partitions gives each broker one to lead.
	partitions = 3
	// waveSize is the number of records per partition in a wave.
	waveSize  = 20
	fetchWait = 500 * time.Millisecond
)

// wave returns distinct, compressible records for some partitions, or for all.
func wave(label string, only ...int32) []clients.Record {
	var records []clients.Record
	for p := range int32(partitions) {
		for i := 0; i < waveSize && (only == nil || slices.Contains(only, p)); i++ {
			records = append(records, clients.Record{Partition: p, Value: fmt.Sprintf("%s-%d-%d-%s", label, p, i, strings.Repeat("x", 200))})
		}
	}
	return records
}

// sameRecords compares the values of each partition, in order.
func sameRecords(t *testing.T, verb string, got, want []clients.Record) {
	t.Helper()
	byPartition := func(a, b clients.Record) int { return cmp.Compare(a.Partition, b.Partition) }
	got, want = slices.SortedStableFunc(slices.Values(got), byPartition), slices.SortedStableFunc(slices.Values(want), byPartition)
	for i := range min(len(got), len(want)) {
		if g, w := got[i], want[i]; g.Partition != w.Partition || g.Value != w.Value {
			t.Fatalf("%s %.30q in partition %d, want %.30q in partition %d", verb, g.Value, g.Partition, w.Value, w.Partition)
		}
	}
	if len(got) != len(want) {
		t.Fatalf("%s %d records, want %d", verb, len(got), len(want))
	}
}

func production(topic string, records []clients.Record) clients.Production {
	return clients.Production{Topic: topic, Codec: "none", Acks: -1, Batches: []clients.Batch{{Records: records}}}
}

func subscription(topic string) clients.Subscription {
	return clients.Subscription{
		Topic: topic, Partitions: partitions, Protocol: "classic",
		FetchWaitMs: int(fetchWait.Milliseconds()), SessionMs: 25_000, HeartbeatMs: 300,
	}
}

// reader keeps a consumer polling, as an application does, and gathers what it returns.
type reader struct {
	close func()
	// turn makes calls to the consumer one at a time.
	turn     sync.Mutex
	consumer clients.Consumer

	mu      sync.Mutex
	records []clients.Record
	err     error
}

func read(t *testing.T, client clients.Client, s clients.Subscription) *reader {
	t.Helper()
	consumer, err := client.Consume(harness.Context(t), s)
	harness.Check(t, err)
	r := &reader{consumer: consumer}
	polling, stop := context.WithCancel(t.Context())
	var poller sync.WaitGroup
	poller.Go(func() {
		for polling.Err() == nil && r.poll() {
			continue
		}
	})
	r.close = sync.OnceFunc(func() {
		stop()
		poller.Wait()
		if err := errors.Join(r.err, consumer.Close()); err != nil {
			t.Errorf("consumer: %v", err)
		}
	})
	t.Cleanup(r.close)
	return r
}

// poll outlives the test's context, since a consumer closes only between calls.
func (r *reader) poll() (ok bool) {
	ctx, cancel := context.WithTimeout(context.Background(), harness.Patience)
	defer cancel()
	r.turn.Lock()
	records, err := r.consumer.Poll(ctx)
	r.turn.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.records, r.err = append(r.records, records...), err
	return err == nil
}

// do makes a call between two polls.
func (r *reader) do(t *testing.T, call func(context.Context) error) {
	t.Helper()
	r.turn.Lock()
	defer r.turn.Unlock()
	harness.Check(t, call(harness.Context(t)))
}

// take returns the records that have arrived since the last call.
func (r *reader) take(t *testing.T) []clients.Record {
	t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	harness.Check(t, r.err)
	records := r.records
	r.records = nil
	return records
}

// expect waits until the readers have, between them, exactly want.
func expect(t *testing.T, want []clients.Record, readers ...*reader) {
	t.Helper()
	var got []clients.Record
	harness.Eventually(t, "records to arrive", func() error {
		for _, r := range readers {
			got = append(got, r.take(t)...)
		}
		if len(got) < len(want) {
			return fmt.Errorf("%d of %d have", len(got), len(want))
		}
		return nil
	})
	sameRecords(t, "read", got, want)
}

// expectNothing lets two fetches pass. Only time can show that nothing comes.
func expectNothing(t *testing.T, r *reader) {
	t.Helper()
	time.Sleep(2 * fetchWait)
	sameRecords(t, "read", r.take(t), nil)
}
