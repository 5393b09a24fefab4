package clients

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"

	"culvert/test/harness"
)

// WriterPartitions is how many partitions writers use. It gives each broker one to lead.
const WriterPartitions = 3

// Mode is what a Writer asks of the brokers. Its other settings are its library's defaults.
type Mode string

// The modes of a Writer.
const (
	Idempotent Mode = "idempotent"
	AcksAll    Mode = "acks=all"
	AcksNone   Mode = "acks=0"
)

// Kind is a sort of Writer.
type Kind struct {
	// Library is Java or librdkafka, or else KafkaJS or sarama with AcksAll, or franz-go with Idempotent.
	Library string
	Mode    Mode
}

func (k Kind) String() string { return fmt.Sprint(k.Library, ", ", k.Mode) }

// Writer is a producer that sends numbered records to the partitions in turn, until its test ends.
type Writer struct {
	Kind
	Bootstrap string
}

func (w Writer) String() string { return fmt.Sprint(w.Kind, " at ", w.Bootstrap) }

// Write is what the value of a Writer's record says: "WRITER SEQUENCE MILLIS".
type Write struct {
	// Writer is the writer's index in the list given to StartWriters.
	Writer, Sequence int
	SentMillis       int64
}

// Partition is where the record belongs.
func (w Write) Partition() int { return w.Sequence % WriterPartitions }

func (w Write) String() string {
	return fmt.Sprintf("%d for partition %d at %s", w.Sequence, w.Partition(), time.UnixMilli(w.SentMillis).Format("15:04:05.000"))
}

func (w Write) sentBetween(from, until time.Time) bool {
	at := time.UnixMilli(w.SentMillis)
	return at.After(from) && at.Before(until)
}

// writerPrograms run all of a library's writers in one process, so that a stall
// of that process meets them all. They take the arguments TOPIC PARTITIONS
// INTERVAL_MILLIS, and then "WRITER MODE BOOTSTRAP" for each. For each record they
// print "sent VALUE", and later "delivered VALUE MICROS" or "failed VALUE ERROR".
var writerPrograms = map[string]func(testing.TB) *exec.Cmd{
	"Java":       func(t testing.TB) *exec.Cmd { return JavaCommand(t, "Writers") },
	"librdkafka": func(t testing.TB) *exec.Cmd { return PythonCommand(t, "writers.py") },
	"KafkaJS":    func(t testing.TB) *exec.Cmd { return nodeCommand(t, "writers.js") },
}

// StartWriters starts writers on a topic, in a random order that favours none.
// Each leaves about interval between two records.
func StartWriters(t testing.TB, kafka *harness.Kafka, topic string, interval time.Duration, writers []Writer) *Ledger {
	t.Helper()
	ledger, args := newLedger(kafka, topic, writers), map[string][]string{}
	for _, i := range rand.Perm(len(writers)) {
		if w := writers[i]; goWriters[w.Library] != nil {
			go writeInProcess(t.Context(), ledger, i, interval, goWriters[w.Library](t, w.Bootstrap, topic))
		} else {
			args[w.Library] = append(args[w.Library], fmt.Sprintf("%d %s %s", i, w.Mode, w.Bootstrap))
		}
	}
	for library, own := range args {
		ledger.follow(t, writerPrograms[library](t), append([]string{topic, fmt.Sprint(WriterPartitions), fmt.Sprint(interval.Milliseconds())}, own...))
	}
	return ledger
}

// send hands a record to a producer, which later calls done.
type send func(partition int32, value string, done func(error))

var goWriters = map[string]func(t testing.TB, bootstrap, topic string) send{"franz-go": franzWriter, "sarama": saramaWriter}

func writeInProcess(ctx context.Context, ledger *Ledger, number int, interval time.Duration, send send) {
	for sequence := 0; ctx.Err() == nil; sequence++ {
		start := time.Now()
		value := fmt.Sprint(number, sequence, start.UnixMilli())
		ledger.enter("sent " + value)
		send(int32(sequence%WriterPartitions), value, func(err error) {
			if err != nil {
				ledger.enter(fmt.Sprintf("failed %s %v", value, err))
				return
			}
			ledger.enter(fmt.Sprintf("delivered %s %d", value, time.Since(start).Microseconds()))
		})
		time.Sleep(interval/2 + rand.N(interval))
	}
}

func franzWriter(t testing.TB, bootstrap, topic string) send {
	client := harness.Client(t, bootstrap, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	return func(partition int32, value string, done func(error)) {
		record := &kgo.Record{Topic: topic, Partition: partition, Value: []byte(value)}
		client.Produce(t.Context(), record, func(_ *kgo.Record, err error) { done(err) })
	}
}

// saramaWriter gives the brokers 10 s for a write, of which they need 9 to fence a dead follower.
func saramaWriter(t testing.TB, bootstrap, topic string) send {
	harness.Check(t, nameSaramaVersion())
	config := saramaConfig()
	config.Producer.Return.Successes = true
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.RequiredAcks = sarama.WaitForAll
	producer, err := sarama.NewAsyncProducer(strings.Split(bootstrap, ","), config)
	harness.Check(t, err)
	go func() {
		for m := range producer.Successes() {
			m.Metadata.(func(error))(nil)
		}
	}()
	go func() {
		for failure := range producer.Errors() {
			failure.Msg.Metadata.(func(error))(failure.Err)
		}
	}()
	// No record may reach a producer that is closing.
	var open sync.Mutex
	t.Cleanup(func() {
		open.Lock()
		defer open.Unlock()
		producer.AsyncClose()
	})
	return func(partition int32, value string, done func(error)) {
		open.Lock()
		defer open.Unlock()
		if t.Context().Err() == nil {
			producer.Input() <- &sarama.ProducerMessage{Topic: topic, Partition: partition, Value: sarama.StringEncoder(value), Metadata: done}
		}
	}
}
