// Package pulsar_test runs Pulsar's Java, Go and Python clients through Culvert
// against real brokers.
package pulsar_test

import (
	"crypto/rand"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/log"

	"culvert/internal/pulsar/pulsartest"
	"culvert/internal/pulsar/wire"
	"culvert/test/harness"
)

// Offsets from a cluster's first port. The script decides those below 32.
const (
	httpPorts = 10
	tlsPorts  = 32
)

// cluster is two real brokers.
type cluster struct {
	dir   string
	port  int
	token string // for the admin API
}

// newCluster reserves a cluster's ports, from PULSAR_PORT if that is set.
// With PULSAR_KEEP=DIR as well, the cluster in DIR is used, or started there,
// and left running for the next run of the same test.
func newCluster(t *testing.T) *cluster {
	t.Helper()
	c := &cluster{dir: os.Getenv("PULSAR_KEEP")}
	if c.port, _ = strconv.Atoi(os.Getenv("PULSAR_PORT")); c.port == 0 {
		c.port = harness.FreePorts(t, tlsPorts+2)
	}
	return c
}

// start runs the brokers until the test ends, or its binary dies.
func (c *cluster) start(t *testing.T, settings ...string) {
	t.Helper()
	script := harness.Path("test", "brokers", "pulsar", "pulsar")
	if c.dir == "" {
		c.dir = t.TempDir()
		watchdog := exec.Command("sh", "-c", `trap '' INT; read -r _; exec "$0" down "$1"`, script, c.dir)
		lifeline, err := watchdog.StdinPipe()
		harness.Check(t, err)
		harness.Check(t, watchdog.Start())
		t.Cleanup(func() {
			_ = lifeline.Close()
			harness.Check(t, watchdog.Wait())
		})
	} else if _, err := os.Stat(c.dir); err == nil {
		return
	}
	// A broker that loses its session on a busy machine shuts down.
	up := exec.Command(script, append([]string{"up", c.dir, "metadataStoreSessionTimeoutMillis=60000"}, settings...)...)
	up.Env = append(os.Environ(), fmt.Sprint("PULSAR_PORT=", c.port))
	if output, err := up.CombinedOutput(); err != nil { // it may download a lot, and has deadlines of its own
		t.Fatalf("start Pulsar: %v\n%s", err, output)
	}
}

func (c *cluster) broker(n int) string { return harness.Loopback(c.port + n) }

func (c *cluster) admin(t *testing.T, method, path, body string) {
	t.Helper()
	url := "http://" + harness.Loopback(c.port+httpPorts) + "/admin/v2/" + path
	request, err := http.NewRequestWithContext(harness.Context(t), method, url, strings.NewReader(body))
	harness.Check(t, err)
	request.Header.Set("Content-Type", "application/json")
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	response, err := http.DefaultClient.Do(request)
	harness.Check(t, err)
	defer response.Body.Close()
	if text, _ := io.ReadAll(response.Body); response.StatusCode >= http.StatusMultipleChoices {
		t.Fatalf("%s %s: %s %s", method, path, response.Status, text)
	}
}

func newTopic() string { return rand.Text()[:12] }

// topicOn returns a new topic that the given broker serves. An authoritative
// lookup makes a broker take a bundle that has no owner yet.
func (c *cluster) topicOn(t *testing.T, broker int) string {
	t.Helper()
	conn := connect(t, c.broker(broker), wire.NewConnect("test", "", ""))
	defer conn.Close()
	for range 1000 {
		topic := newTopic()
		if found, err := pulsartest.Call(conn, wire.NewLookup(1, topic, true)); err == nil && found.Body.Text(wire.FoundURL) == "pulsar://"+c.broker(broker) {
			return topic
		}
	}
	t.Fatalf("broker %d serves no topic", broker)
	return ""
}

// connect opens a bare connection, which never retries and answers no ping.
func connect(t *testing.T, addr string, hello wire.Command) net.Conn {
	t.Helper()
	conn, err := new(net.Dialer).DialContext(harness.Context(t), "tcp", addr)
	harness.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	harness.Check(t, conn.SetDeadline(time.Now().Add(harness.Patience)))
	_, err = pulsartest.Call(conn, hello)
	harness.Check(t, err)
	return conn
}

// client is Pulsar's Go client, with its log.
type client struct {
	pulsar.Client
	mu  sync.Mutex
	log strings.Builder
}

var warning = regexp.MustCompile(`level=(WARN|ERROR) .*`)

func newClient(t *testing.T, options pulsar.ClientOptions) *client {
	t.Helper()
	c := new(client)
	options.Logger = log.NewLoggerWithSlog(slog.New(slog.NewTextHandler(c, nil)))
	options.OperationTimeout, options.ConnectionTimeout = harness.Patience/2, harness.Patience/2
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

// together runs subtests all at once. They mostly wait, so the limit that
// t.Parallel takes from the number of cores would only cost time.
func together(t *testing.T, tests map[string]func(*testing.T)) {
	t.Helper()
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, test) })
	}
	running.Wait()
}

// binding keeps the search for a free port apart from the start of a process,
// which holds a copy of the probing socket between its fork and its exec.
var binding sync.Mutex

func startCulvert(t *testing.T, args ...string) *harness.Culvert {
	t.Helper()
	binding.Lock()
	defer binding.Unlock()
	return harness.StartCulvert(t, args...)
}

func newRelay(t *testing.T, target string) *harness.Relay {
	t.Helper()
	binding.Lock()
	defer binding.Unlock()
	return harness.NewRelay(t, target)
}

// openCluster needs no login. It keeps ghosts for 200 s and deduplicates, and
// only broker 1 has the liveness check.
type openCluster struct {
	*cluster
	direct *client
}

func startOpenCluster(t *testing.T, settings ...string) *openCluster {
	t.Helper()
	c := &openCluster{cluster: newCluster(t)}
	settings = append(settings, "keepAliveIntervalSeconds=100", "brokerDeduplicationEnabled=true", "0:connectionLivenessCheckTimeoutMillis=0")
	for n := range 2 {
		settings = append(settings, fmt.Sprintf("%d:advertisedListeners=inside:pulsar://%s", n, c.broker(n)))
	}
	c.start(t, settings...)
	for n := range 32 { // on a busy machine, the load manager gives every bundle to one broker
		c.topicOn(t, n%2)
	}
	c.direct = newClient(t, pulsar.ClientOptions{URL: "pulsar://" + c.broker(0)})
	return c
}

func TestOpenCluster(t *testing.T) {
	c := startOpenCluster(t, "transactionCoordinatorEnabled=false")
	t.Run("go", c.testGoClient)
	t.Run("others", c.testOtherClients)
	t.Run("ghosts", c.testGhosts)
}

// culvert starts a proxy whose first bootstrap broker accepts and says nothing.
//
// No client can dial around it unnoticed. --advertise makes it name broker 1 by
// an alias that resolves nowhere, and each client has its path to broker 0 cut
// in front of Culvert, which has to end in an eviction.
func (c *openCluster) culvert(t *testing.T, flags ...string) *harness.Culvert {
	t.Helper()
	silent, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	harness.Check(t, err)
	t.Cleanup(func() { _ = silent.Close() })
	return startCulvert(t, append([]string{
		"pulsar", "--brokers", fmt.Sprintf("pulsar://%s,%s", silent.Addr(), c.broker(0)),
		"--broker-listener", "inside", "--advertise", c.broker(1),
	}, flags...)...)
}

func (c *openCluster) partitioned(t *testing.T) string {
	t.Helper()
	topic := newTopic()
	c.admin(t, http.MethodPut, "persistent/public/default/"+topic+"/partitions", "8")
	return topic
}

func (c *openCluster) unload(t *testing.T, topic string) {
	t.Helper()
	c.admin(t, http.MethodPut, "persistent/public/default/"+topic+"/unload", "")
}
