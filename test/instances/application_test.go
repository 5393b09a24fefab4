package instances

import (
	"slices"
	"testing"
	"time"

	"culvert/test/clients"
	"culvert/test/harness"
)

// application is Java's group and idempotent producers, and beside them
// producers without idempotence, which show any request that is repeated.
type application struct {
	load   *clients.Load
	ledger *clients.Ledger
}

func startApplication(t *testing.T, kafka *harness.Kafka, bootstrap string) application {
	t.Helper()
	a := application{
		clients.StartLoad(t, kafka, bootstrap),
		clients.StartWriters(t, kafka, kafka.Topic(t, clients.WriterPartitions), 20*time.Millisecond, []clients.Writer{
			{Kind: clients.Kind{Library: "Java", Mode: clients.AcksAll}, Bootstrap: bootstrap},
			{Kind: clients.Kind{Library: "librdkafka", Mode: clients.AcksAll}, Bootstrap: bootstrap},
		}),
	}
	a.awaitProgress(t)
	return a
}

func (a application) awaitProgress(t *testing.T) {
	t.Helper()
	a.load.AwaitProgress(t)
	a.ledger.AwaitFlow(t)
}

func (a application) expectNoErrors(t *testing.T, since time.Time) {
	t.Helper()
	seen := a.load.Since(since)
	t.Logf("longest waits %v, %d revocations", seen.Longest, seen.Revocations)
	if len(seen.Errors) > 0 {
		t.Errorf("the application saw errors: %q", slices.Compact(seen.Errors))
	}
}

// expectUndisturbed asks for what a rolling restart of brokers leaves intact in
// test/chaos: the group keeps its partitions, and no record is lost. A drain
// answers every request that it has read, so none is doubled or reordered either.
func (a application) expectUndisturbed(t *testing.T, since time.Time) {
	t.Helper()
	a.expectNoErrors(t, since)
	if a.load.Since(since).Revocations > 0 {
		t.Errorf("the consumer lost its partitions:\n%s", a.load.Rejoins())
	}
	a.ledger.ExpectNoHarm(t, since)
}
