package clients

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"culvert/test/harness"
)

// loadPartitions gives each broker two partitions of each topic.
const loadPartitions = 6

// Load is the Java application of Load.java, with a history of all it was told.
type Load struct {
	kafka   *harness.Kafka
	topics  []string
	process *harness.Process
	stdin   io.Closer

	mu     sync.Mutex
	events []event
}

// event is a line of the application's output.
type event struct {
	kind   string
	at     time.Time
	detail string
}

// entry is what a record's value says.
type entry struct {
	lane
	sequence int
	sent     time.Time
}

// lane is a partition of one of the two topics.
type lane struct {
	stream    string
	partition int
}

func parseEntry(value string) entry {
	var e entry
	var sent int64
	_, _ = fmt.Sscan(value, &e.stream, &e.partition, &e.sequence, &sent) // Finish rejects any value that was not sent.
	e.sent = time.UnixMilli(sent)
	return e
}

// StartLoad starts the application on two new topics.
func StartLoad(t testing.TB, kafka *harness.Kafka, bootstrap string) *Load {
	t.Helper()
	l := &Load{kafka: kafka, topics: []string{kafka.Topic(t, loadPartitions), kafka.Topic(t, loadPartitions)}}
	// These two loggers say why the consumer joined its group again.
	const logger = "-Dorg.slf4j.simpleLogger.log.org.apache.kafka.clients."
	cmd := JavaCommand(t, logger+"Metadata=info", logger+"consumer.internals.ConsumerCoordinator=info",
		"Load", bootstrap, l.topics[0], l.topics[1], strconv.Itoa(loadPartitions))
	output, input, err := os.Pipe()
	harness.Check(t, err)
	defer input.Close()
	cmd.Stdout = input
	l.stdin, err = cmd.StdinPipe()
	harness.Check(t, err)
	l.process = harness.Start(t, cmd)
	go l.record(output)
	return l
}

func (l *Load) record(output io.ReadCloser) {
	defer output.Close()
	for lines := bufio.NewScanner(output); lines.Scan(); {
		kind, rest, _ := strings.Cut(lines.Text(), " ")
		at, detail, _ := strings.Cut(rest, " ")
		millis, _ := strconv.ParseInt(at, 10, 64)
		l.mu.Lock()
		l.events = append(l.events, event{kind, time.UnixMilli(millis), detail})
		l.mu.Unlock()
	}
}

// history returns the events so far, which never change.
func (l *Load) history() []event {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.events
}

// AwaitProgress waits until the consumer has read, from every partition of both
// topics, a record that was sent after the call.
func (l *Load) AwaitProgress(t testing.TB) {
	t.Helper()
	now, seen, moving := time.Now(), len(l.history()), map[lane]bool{}
	l.process.Await(t, "records to flow", func() error {
		for _, ev := range l.history()[seen:] {
			if seen++; ev.kind == "read" {
				if e := parseEntry(ev.detail); e.sent.After(now) {
					moving[e.lane] = true
				}
			}
		}
		if len(moving) < len(l.topics)*loadPartitions {
			return fmt.Errorf("only these move: %v", moving)
		}
		return nil
	})
}

// Experience is what the application saw during some time.
type Experience struct {
	Errors []string
	// Revocations counts the times that the consumer had to give up its partitions.
	Revocations int
	// Longest holds the longest time from sending a record until it was
	// "acknowledged" (idempotent), "committed" (transactional) or "read".
	Longest map[string]time.Duration
}

// Since returns the experience from start until now.
func (l *Load) Since(start time.Time) Experience {
	experience := Experience{Longest: map[string]time.Duration{}}
	for _, ev := range l.history() {
		switch {
		case ev.at.Before(start):
		case ev.kind == "error":
			experience.Errors = append(experience.Errors, ev.detail)
		case ev.kind == "revoked":
			experience.Revocations++
		case ev.kind != "finished":
			experience.Longest[ev.kind] = max(experience.Longest[ev.kind], ev.at.Sub(parseEntry(ev.detail).sent))
		}
	}
	return experience
}

// Rejoins returns the lines of the consumer's log that say why it joined its
// group, or forgot the cluster.
func (l *Load) Rejoins() string {
	var lines strings.Builder
	for line := range strings.Lines(l.process.Output()) {
		if strings.Contains(line, "Request joining group") || strings.Contains(line, "clientId=consumer") && strings.Contains(line, "Rebootstrapping") {
			lines.WriteString(line)
		}
	}
	return lines.String()
}

// Account sums up a run.
type Account struct {
	// Stored records were written once and in order, and read. Aborted ones were
	// not. Unknown counts those whose producer was told neither, and Reread
	// those that the consumer read again after losing its place in the group.
	Stored, Aborted, Unknown, Reread int
}

// Finish stops the producers and checks the history against the brokers' logs.
func (l *Load) Finish(t testing.TB) Account {
	t.Helper()
	harness.Check(t, l.stdin.Close())
	l.process.Await(t, "the producers to finish", func() error {
		if !slices.ContainsFunc(l.history(), func(ev event) bool { return ev.kind == "finished" }) {
			return errors.New("they still run")
		}
		return nil
	})
	stored := l.stored(t)
	l.process.Await(t, "the consumer to read every record", func() error {
		unread := maps.Clone(stored)
		for _, ev := range l.history() {
			if ev.kind == "read" {
				delete(unread, ev.detail)
			}
		}
		if len(unread) > 0 {
			return fmt.Errorf("%d are unread", len(unread))
		}
		return nil
	})
	l.process.Kill()

	counts, sent := map[string]int{}, map[string]bool{}
	for _, ev := range l.history() {
		counts[ev.kind]++
		switch ev.kind {
		case "acknowledged", "committed", "read", "aborted":
			if stored[ev.detail] == (ev.kind == "aborted") {
				t.Fatalf("%q was %s, but stored is %v", ev.detail, ev.kind, stored[ev.detail])
			}
		}
		sent[ev.detail] = sent[ev.detail] || ev.kind != "read"
	}
	for value := range stored {
		if !sent[value] {
			t.Fatalf("%q is stored, and no producer reported it", value)
		}
	}
	return Account{Stored: len(stored), Aborted: counts["aborted"], Unknown: counts["unknown"], Reread: counts["read"] - len(stored)}
}

// stored returns the committed values, which must rise in each partition.
func (l *Load) stored(t testing.TB) map[string]bool {
	t.Helper()
	values, next := map[string]bool{}, map[lane]int{}
	for _, topic := range l.topics {
		for _, r := range l.kafka.Stored(t, topic) {
			e := parseEntry(string(r.Value))
			if e.partition != int(r.Partition) || e.sequence < next[e.lane] {
				t.Fatalf("%q at offset %d of partition %d is repeated or out of place", r.Value, r.Offset, r.Partition)
			}
			values[string(r.Value)], next[e.lane] = true, e.sequence+1
		}
	}
	return values
}
