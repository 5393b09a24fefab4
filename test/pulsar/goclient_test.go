package pulsar_test

import (
	"log/slog"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/log"

	"culvert/test/harness"
)

// client is Pulsar's Go client, with its log.
type client struct {
	pulsar.Client
	mu  sync.Mutex
	log strings.Builder
}

var warning = regexp.MustCompile(`level=(WARN|ERROR) .*`)

// newClient returns a client whose timeouts suit a busy machine.
func newClient(t *testing.T, options pulsar.ClientOptions) *client {
	t.Helper()
	options.OperationTimeout, options.ConnectionTimeout = harness.Patience/2, harness.Patience/2
	return newStockClient(t, options)
}

func newStockClient(t *testing.T, options pulsar.ClientOptions) *client {
	t.Helper()
	c := new(client)
	options.Logger = log.NewLoggerWithSlog(slog.New(slog.NewTextHandler(c, nil)))
	var err error
	c.Client, err = pulsar.NewClient(options)
	harness.Check(t, err)
	t.Cleanup(func() {
		if text := c.logged(); t.Failed() {
			t.Logf("the client's first warnings:\n%s", strings.Join(warning.FindAllString(text, 20), "\n"))
			t.Logf("the client's log ends:\n%s", text[max(0, len(text)-3000):])
		}
		c.Close()
	})
	return c
}

func (c *client) Write(line []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.log.Write(line)
}

func (c *client) logged() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.log.String()
}

func (c *client) producer(t *testing.T, options pulsar.ProducerOptions) pulsar.Producer {
	t.Helper()
	options.SendTimeout = -1
	producer, err := c.CreateProducer(options)
	harness.Check(t, err)
	return producer
}

func (c *client) consumer(t *testing.T, options pulsar.ConsumerOptions) pulsar.Consumer {
	t.Helper()
	options.SubscriptionName, options.SubscriptionInitialPosition = "s", pulsar.SubscriptionPositionEarliest
	consumer, err := c.Subscribe(options)
	harness.Check(t, err)
	return consumer
}

// publish sends the messages numbered [from, to) with so many bytes each. The
// function that it returns waits until all are stored.
func publish(t *testing.T, producer pulsar.Producer, from, to, bytes int) (wait func()) {
	t.Helper()
	ctx, results := harness.Context(t), make(chan error, to-from)
	for n := from; n < to; n++ {
		message := &pulsar.ProducerMessage{Key: strconv.Itoa(n), Payload: make([]byte, bytes)}
		producer.SendAsync(ctx, message, func(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) { results <- err })
	}
	return func() {
		t.Helper()
		for range to - from {
			select {
			case err := <-results:
				harness.Check(t, err)
			case <-ctx.Done():
				t.Fatal("a message was never stored")
			}
		}
	}
}

// receive takes and acknowledges messages until it has had all of [from, to).
func receive(t *testing.T, consumer pulsar.Consumer, from, to int) {
	t.Helper()
	ctx, seen := harness.Context(t), map[int]bool{}
	for len(seen) < to-from {
		message, err := consumer.Receive(ctx)
		if err != nil {
			t.Fatalf("after %d of %d messages: %v", len(seen), to-from, err)
		}
		harness.Check(t, consumer.Ack(message))
		if n, _ := strconv.Atoi(message.Key()); from <= n && n < to {
			seen[n] = true
		}
	}
}

// storedOnce fails unless the topic holds exactly the messages [0, count), in order.
func (c *client) storedOnce(t *testing.T, topic string, count int) {
	t.Helper()
	reader, err := c.CreateReader(pulsar.ReaderOptions{Topic: topic, StartMessageID: pulsar.EarliestMessageID()})
	harness.Check(t, err)
	defer reader.Close()
	for n := range count {
		message, err := reader.Next(harness.Context(t))
		harness.Check(t, err)
		if message.Key() != strconv.Itoa(n) {
			t.Fatalf("message %d of the topic is number %s", n, message.Key())
		}
	}
	if reader.HasNext() {
		t.Errorf("the topic holds more than %d messages", count)
	}
}
