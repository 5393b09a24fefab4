// Package pulsar_test runs Pulsar's Java, Go and Python clients through Culvert
// against real brokers.
package pulsar_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"culvert/internal/pulsar/pulsartest"
	"culvert/internal/pulsar/wire"
	"culvert/test/harness"
)

// Offsets from a cluster's first port. The script decides those below 32.
const (
	httpPorts  = 10
	tlsPorts   = 32
	httpsPorts = 34
)

// hiddenHost is the brokers' host in their redirects and on their listener
// "outside". A client that is told it cannot go on, while Culvert has a --dial-map.
const hiddenHost = "broker.pulsar.invalid"

// outside holds the flags with which Culvert reaches that listener.
var outside = []string{"--broker-listener", "outside", "--dial-map", hiddenHost + "=127.0.0.1"}

// directSeed is the broker that direct clients ask for topics, while Culvert asks
// broker 0. A broker gives one answer to all lookups that are under way for a bundle,
// whichever listener they name, so at the same broker a direct client could get hiddenHost.
const directSeed = 1

var script = harness.Path("test", "brokers", "pulsar", "pulsar")

// cluster is two real brokers.
type cluster struct {
	dir   string
	port  int
	token string // It is for the admin API.
}

// newCluster reserves a cluster's ports, from PULSAR_PORT if that is set.
// With PULSAR_KEEP=DIR as well, the cluster in DIR is used, or started there,
// and left running for the next run of the same test.
func newCluster(t *testing.T) *cluster {
	t.Helper()
	c := &cluster{dir: os.Getenv("PULSAR_KEEP")}
	c.port, _ = strconv.Atoi(os.Getenv("PULSAR_PORT"))
	if c.port == 0 {
		c.port = harness.FreePorts(t, httpsPorts+2)
	}
	return c
}

// start runs the brokers until the test ends, or its binary dies.
func (c *cluster) start(t *testing.T, settings ...string) {
	t.Helper()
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
	up := exec.Command(script, append([]string{"up", c.dir, "metadataStoreSessionTimeoutMillis=60000", "advertisedAddress=" + hiddenHost}, settings...)...)
	up.Env = append(os.Environ(), fmt.Sprint("PULSAR_PORT=", c.port))
	output, err := up.CombinedOutput() // It may download a lot, and has deadlines of its own.
	if err != nil {
		t.Fatalf("start Pulsar: %v\n%s", err, output)
	}
}

func (c *cluster) broker(n int) string { return harness.Loopback(c.port + n) }

// hidden returns one of the cluster's ports under the name that clients cannot resolve.
func (c *cluster) hidden(offset int) string { return fmt.Sprint(hiddenHost, ":", c.port+offset) }

// freeze stops a broker for some time, and returns at once.
func (c *cluster) freeze(t *testing.T, broker int, span time.Duration) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(c.dir, fmt.Sprint("broker", broker, ".pid")))
	harness.Check(t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	harness.Check(t, err)
	harness.Check(t, syscall.Kill(pid, syscall.SIGSTOP))
	thaw := sync.OnceFunc(func() { _ = syscall.Kill(pid, syscall.SIGCONT) })
	time.AfterFunc(span, thaw)
	t.Cleanup(thaw)
}

// insider is an HTTP client that reaches the brokers under their hidden name.
var insider = &http.Client{Transport: &http.Transport{
	DisableKeepAlives: true,
	DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, strings.Replace(address, hiddenHost, "127.0.0.1", 1))
	},
}}

// admin calls the admin API without Culvert, and returns the answer.
func (c *cluster) admin(t *testing.T, method, path, body string) []byte {
	t.Helper()
	request, err := http.NewRequestWithContext(harness.Context(t), method, "http://"+c.hidden(httpPorts)+"/admin/v2/"+path, strings.NewReader(body))
	harness.Check(t, err)
	request.Header.Set("Content-Type", "application/json")
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	response, err := insider.Do(request)
	harness.Check(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode >= http.StatusMultipleChoices {
		t.Fatalf("%s %s: %s %s %v", method, path, response.Status, text, err)
	}
	return text
}

// topicStats is what the tests read of a topic's statistics.
type topicStats struct {
	Publishers        []struct{ Address, ConnectedSince string }
	WaitingPublishers int
}

func (c *cluster) stats(t *testing.T, topic string) (stats topicStats) {
	t.Helper()
	harness.Check(t, json.Unmarshal(c.admin(t, http.MethodGet, "persistent/public/default/"+topic+"/stats", ""), &stats))
	return stats
}

func newTopic() string { return rand.Text()[:12] }

// topicOn returns a new topic that the given broker serves.
func (c *cluster) topicOn(t *testing.T, broker int) string {
	t.Helper()
	return c.nameOn(t, broker, "")
}

// onePartitionOn returns a new topic with a single partition, which the given broker serves.
func (c *cluster) onePartitionOn(t *testing.T, broker int) string {
	t.Helper()
	topic := c.nameOn(t, broker, "-partition-0")
	c.admin(t, http.MethodPut, "persistent/public/default/"+topic+"/partitions", "1")
	return topic
}

// nameOn returns a new name that the broker serves once it has the suffix. An
// authoritative lookup makes a broker take a bundle that has no owner yet.
func (c *cluster) nameOn(t *testing.T, broker int, suffix string) string {
	t.Helper()
	hello := wire.NewConnect("test", "", "")
	if c.token != "" {
		hello = wire.NewConnect("test", "token", c.token)
	}
	conn := connect(t, c.broker(broker), hello)
	defer conn.Close()
	for range 1000 {
		topic := newTopic()
		if found, err := pulsartest.Call(conn, wire.NewLookup(1, topic+suffix, true)); err == nil && found.Body.Text(wire.FoundURL) == "pulsar://"+c.broker(broker) {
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
