package clients

import (
	"bufio"
	"fmt"
	"io"
	"maps"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"culvert/test/harness"
)

// outcome is the last that an application has heard of a Write.
type outcome string

const (
	sent      outcome = "sent"
	delivered outcome = "delivered"
	failed    outcome = "failed"
)

// Ledger holds all that some writers were told, and checks it against their topic.
type Ledger struct {
	kafka   *harness.Kafka
	topic   string
	writers []Writer

	mu       sync.Mutex
	outcomes map[Write]outcome
	waits    map[Write]time.Duration
	failures map[string]int
}

func newLedger(kafka *harness.Kafka, topic string, writers []Writer) *Ledger {
	return &Ledger{
		kafka: kafka, topic: topic, writers: writers,
		outcomes: map[Write]outcome{}, waits: map[Write]time.Duration{}, failures: map[string]int{},
	}
}

func parseWrite(value string) (w Write, err error) {
	_, err = fmt.Sscan(value, &w.Writer, &w.Sequence, &w.SentMillis)
	return w, err
}

// follow starts a program, and enters what it prints.
func (l *Ledger) follow(t testing.TB, cmd *exec.Cmd, args []string) {
	output, input := io.Pipe()
	t.Cleanup(func() { _ = input.Close() })
	cmd.Args, cmd.Stdout = append(cmd.Args, args...), input
	go func() {
		for lines := bufio.NewScanner(output); lines.Scan(); {
			l.enter(lines.Text())
		}
	}()
	harness.Start(t, cmd)
}

// enter takes a line that a writer has printed.
func (l *Ledger) enter(line string) {
	word, rest, _ := strings.Cut(line, " ")
	write, err := parseWrite(rest)
	if err != nil {
		return // The end of the process has cut its last line short.
	}
	detail := strings.Join(strings.Fields(rest)[3:], " ")
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outcomes[write] = outcome(word)
	switch outcome(word) {
	case delivered:
		micros, _ := strconv.Atoi(detail)
		l.waits[write] = time.Duration(micros) * time.Microsecond
	case failed:
		l.failures[fmt.Sprint(l.writers[write.Writer], ": ", detail)]++
	}
}

// between returns each writer's outcomes for the records that it sent between two times.
func (l *Ledger) between(from, until time.Time) []map[Write]outcome {
	outcomes := make([]map[Write]outcome, len(l.writers))
	for writer := range outcomes {
		outcomes[writer] = map[Write]outcome{}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for write, outcome := range l.outcomes {
		if write.sentBetween(from, until) {
			outcomes[write.Writer][write] = outcome
		}
	}
	return outcomes
}

// stored returns each writer's records in the order of the log.
func (l *Ledger) stored(t testing.TB) [][]Write {
	t.Helper()
	writes := make([][]Write, len(l.writers))
	for _, record := range l.kafka.Stored(t, l.topic) {
		write, err := parseWrite(string(record.Value))
		if err != nil || write.Partition() != int(record.Partition) {
			t.Fatalf("partition %d holds %q, which nobody sent there", record.Partition, record.Value)
		}
		writes[write.Writer] = append(writes[write.Writer], write)
	}
	return writes
}

// Flowing returns nil once each partition holds a record that each writer sent after a time.
func (l *Ledger) Flowing(t testing.TB, after time.Time) error {
	t.Helper()
	stuck := map[Writer]int{}
	for writer, writes := range l.stored(t) {
		reached := map[int]bool{}
		for _, write := range writes {
			if time.UnixMilli(write.SentMillis).After(after) {
				reached[write.Partition()] = true
			}
		}
		if len(reached) < WriterPartitions {
			stuck[l.writers[writer]]++
		}
	}
	if len(stuck) > 0 {
		return fmt.Errorf("these producers do not reach every partition: %v", stuck)
	}
	return nil
}

// AwaitFlow waits until the writers have started, and are rid of the backlog of their start.
func (l *Ledger) AwaitFlow(t testing.TB) {
	t.Helper()
	harness.Eventually(t, "the producers to start", func() error { return l.Flowing(t, time.Time{}) })
	started := time.Now()
	harness.Eventually(t, "the producers to catch up", func() error { return l.Flowing(t, started) })
}

// Settled returns nil once every record sent before a time has an outcome.
func (l *Ledger) Settled(before time.Time) error {
	for writer, outcomes := range l.between(time.Time{}, before) {
		for _, outcome := range outcomes {
			if outcome == sent {
				return fmt.Errorf("a record of %v has no outcome", l.writers[writer])
			}
		}
	}
	return nil
}

// Harms counts, for each writer, the harm to the records that it sent between two times.
func (l *Ledger) Harms(t testing.TB, from, until time.Time) []map[Harm]int {
	t.Helper()
	// The outcomes come first, so that whatever they call delivered is in the log that is read next.
	outcomes := l.between(from, until)
	var harms []map[Harm]int
	for writer, stored := range l.stored(t) {
		harms = append(harms, assess(outcomes[writer], stored))
		if late := overtaken(outcomes[writer], stored); len(late) > 0 {
			t.Logf("%v, number %d, has stored late or again: %.200s", l.writers[writer], writer, fmt.Sprint(late))
		}
	}
	return harms
}

// ExpectNoHarm fails the test unless every record sent from a time until now is stored once and in order.
func (l *Ledger) ExpectNoHarm(t testing.TB, from time.Time) {
	t.Helper()
	until := time.Now()
	harness.Eventually(t, "the last outcomes", func() error { return l.Settled(until) })
	for writer, harms := range l.Harms(t, from, until) {
		for harm, records := range harms {
			if records > 0 {
				t.Errorf("%v: %d records are %s", l.writers[writer], records, harm)
			}
		}
	}
}

// Waits returns how long the delivery took, for the records sent between two times.
func (l *Ledger) Waits(from, until time.Time) map[Write]time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	waits := maps.Clone(l.waits)
	maps.DeleteFunc(waits, func(write Write, _ time.Duration) bool { return !write.sentBetween(from, until) })
	return waits
}

// Failures counts the errors that have reached the applications.
func (l *Ledger) Failures() map[string]int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.failures)
}
