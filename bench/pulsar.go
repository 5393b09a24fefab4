package main

import (
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"culvert/test/harness"
)

const javaProxy = "Java proxy"

// realPulsar is two brokers and the proxies in front of them. The proxies last
// as long as the cluster, so that Java's is measured with its code compiled.
type realPulsar struct {
	// port is the first broker's, and the second has the next.
	port      int
	dir       string
	entrances map[string]entrance
}

func pulsarGroup() group {
	p := new(realPulsar)
	names := []string{direct.name, javaProxy}
	for _, c := range culverts() {
		names = append(names, c.name)
	}
	newRow := func(name, title string, messageBytes int, batched bool) row {
		r := row{
			name: name, title: title,
			metrics: []metric{cpuPerGiB, throughput, resident},
			bars: []bar{
				{metric: cpuPerGiB, subject: culvertName, baseline: javaProxy, limit: 0.8, stretch: 0.5},
				{metric: resident, subject: culvertName, baseline: javaProxy, limit: 0.2},
			},
		}
		for _, name := range names {
			r.columns = append(r.columns, column{name, func(t *testing.T) sample { return p.relay(t, name, messageBytes, batched) }})
		}
		return r
	}
	return group{name: "pulsar", repeats: 7, prepare: p.start, rows: []row{
		newRow("batched", "1 KiB messages, batched", 1*kiB, true),
		newRow("large", "64 KiB messages", 64*kiB, false),
	}}
}

// startBrokers returns their URL, and a function that runs a further step of their script.
func (p *realPulsar) startBrokers(t *testing.T) (url string, launch func(what string) string) {
	if p.port, _ = strconv.Atoi(os.Getenv("PULSAR_PORT")); p.port == 0 {
		p.port = harness.FreePorts(t, 32)
	}
	t.Setenv("PULSAR_PORT", strconv.Itoa(p.port))
	script, dir := harness.Path("test", "brokers", "pulsar", "pulsar"), t.TempDir()
	p.dir = dir

	// The pipe also closes if this process dies without its cleanups.
	watchdog := exec.Command("sh", "-c", `trap '' INT; cat; exec "$0" down "$1"`, script, dir)
	pipe, err := watchdog.StdinPipe()
	harness.Check(t, err)
	harness.Check(t, watchdog.Start())
	t.Cleanup(func() {
		pipe.Close()
		harness.Check(t, watchdog.Wait())
	})

	// The script has deadlines of its own, and its first run downloads Pulsar.
	launch = func(what string) (url string) {
		cmd := exec.Command(script, what, dir)
		cmd.Stderr = os.Stderr
		output, err := cmd.Output()
		harness.Check(t, err)
		return strings.TrimSpace(string(output))
	}
	return launch("up"), launch
}

func (p *realPulsar) start(t *testing.T) {
	url, launch := p.startBrokers(t)
	java := entrance{bootstrap: launch("proxy")}
	pid, err := os.ReadFile(filepath.Join(p.dir, "proxy.pid"))
	harness.Check(t, err)
	java.proxy.pid, err = strconv.Atoi(strings.TrimSpace(string(pid)))
	harness.Check(t, err)

	p.entrances = map[string]entrance{direct.name: {bootstrap: url}, javaProxy: java}
	for i, c := range culverts() {
		addr, process := startCulvert(t, i, []string{"pulsar", "--brokers", url})
		p.entrances[c.name] = entrance{bootstrap: "pulsar://" + addr, proxy: process}
	}
	for _, batched := range []bool{true, false, true, false} {
		t.Run("warm-up", func(t *testing.T) { p.relay(t, javaProxy, 8*kiB, batched) })
	}
}

// relay runs a producer and a consumer of a new topic, and counts each message
// once on its way in and once on its way out.
func (p *realPulsar) relay(t *testing.T, column string, messageBytes int, batched bool) sample {
	e, name := p.entrances[column], harness.Name(t)
	client, err := pulsar.NewClient(pulsar.ClientOptions{
		URL: e.bootstrap, Logger: log.NewLoggerWithSlog(slog.New(slog.DiscardHandler)),
	})
	harness.Check(t, err)
	t.Cleanup(client.Close)
	consumer, err := client.Subscribe(pulsar.ConsumerOptions{Topic: name, SubscriptionName: "bench"})
	harness.Check(t, err)
	producer, err := client.CreateProducer(pulsar.ProducerOptions{Topic: name, DisableBatching: !batched, MaxPendingMessages: 8 * miB / messageBytes})
	harness.Check(t, err)

	value, l := payload(messageBytes), newLoad(t)
	acknowledged := func(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) {
		if !l.failed(err) {
			l.done.Add(int64(messageBytes))
		}
	}
	l.repeat(func() error {
		producer.SendAsync(l.ctx, &pulsar.ProducerMessage{Payload: value}, acknowledged)
		return nil
	})
	l.repeat(func() error {
		message, err := consumer.Receive(l.ctx)
		if err != nil {
			return err
		}
		l.done.Add(int64(len(message.Payload())))
		return consumer.Ack(message)
	})
	s := l.measure(e.proxy, 2*options.duration).bytes()
	if around := p.connected(t); around != (column == direct.name) {
		t.Fatalf("the client has a connection of its own to a broker: %t", around)
	}
	return e.proxy.withMemory(t, s)
}

// connected reports whether this process has a connection to a broker.
func (p *realPulsar) connected(t *testing.T) bool {
	self, err := procfs.Self()
	harness.Check(t, err)
	files, err := self.FileDescriptors()
	harness.Check(t, err)
	return slices.ContainsFunc(files, func(fd uintptr) bool {
		peer, _ := unix.Getpeername(int(fd)) // Not every file is a socket.
		addr, ok := peer.(*unix.SockaddrInet4)
		return ok && (addr.Port == p.port || addr.Port == p.port+1)
	})
}
