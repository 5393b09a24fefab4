package clients

import (
	"fmt"
	"math/rand/v2"
	"os/exec"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"culvert/test/harness"
)

// commitEvery is how many records a Reader takes for each commit.
const commitEvery = 20

// Reader is a consumer of all that one Writer sends, until its test ends. Now and
// then it commits, and waits for that before it counts a record as read.
type Reader struct {
	// Library is Java, librdkafka or franz-go.
	Library, Group, Bootstrap string
}

// readerPrograms are like writerPrograms. They take the arguments TOPIC PARTITIONS
// COMMIT_EVERY, and then "READER GROUP BOOTSTRAP" for each. For each record they print
// "delivered READER SEQUENCE MILLIS MICROS", which ends in the time since it was sent.
var readerPrograms = map[string]func(testing.TB) *exec.Cmd{
	"Java":       func(t testing.TB) *exec.Cmd { return JavaCommand(t, "Readers") },
	"librdkafka": func(t testing.TB) *exec.Cmd { return PythonCommand(t, "readers.py") },
}

// StartReaders starts readers on a topic. Of their Ledger, only Waits is of use, and
// has a reader's index in the place of a writer's.
func StartReaders(t testing.TB, topic string, readers []Reader) *Ledger {
	t.Helper()
	ledger, args := newLedger(nil, topic, nil), map[string][]string{}
	for _, i := range rand.Perm(len(readers)) {
		if r := readers[i]; readerPrograms[r.Library] != nil {
			args[r.Library] = append(args[r.Library], fmt.Sprintf("%d %s %s", i, r.Group, r.Bootstrap))
		} else {
			go readInProcess(t, ledger, i, r.Group, harness.Client(t, r.Bootstrap, kgo.ConsumeTopics(topic)))
		}
	}
	for library, own := range args {
		ledger.follow(t, readerPrograms[library](t), append([]string{topic, fmt.Sprint(WriterPartitions), fmt.Sprint(commitEvery)}, own...))
	}
	return ledger
}

func readInProcess(t testing.TB, ledger *Ledger, number int, group string, client *kgo.Client) {
	for ctx, count := t.Context(), 0; ctx.Err() == nil; {
		client.PollFetches(ctx).EachRecord(func(record *kgo.Record) {
			write, err := parseWrite(string(record.Value))
			count++
			if err == nil && count%commitEvery == 0 {
				err = kadm.NewClient(client).CommitAllOffsets(ctx, group, kadm.OffsetsFromRecords(*record))
			}
			if err != nil && ctx.Err() == nil {
				t.Error(err)
			}
			wait := time.Since(time.UnixMilli(write.SentMillis))
			ledger.enter(fmt.Sprintf("delivered %d %d %d %d", number, write.Sequence, write.SentMillis, wait.Microseconds()))
		})
	}
}
