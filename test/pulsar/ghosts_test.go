package pulsar_test

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"culvert/internal/pulsar/pulsartest"
	"culvert/internal/pulsar/wire"
	"culvert/test/harness"
)

var ghostRefusals = regexp.MustCompile(`ProducerBusy|ProducerFenced|ConsumerBusy|ConsumerAssignError`)

// haunting is one client whose path to Culvert will be cut.
type haunting struct {
	*openCluster
	app    *client
	topic  string
	broker int
	path   *harness.Relay
	// bytes is the size of each message that meets the cut.
	bytes int
	// sent is the number of messages that the client has had stored.
	sent int
	// reconnect lets the client notice the cut.
	reconnect func()
	// resumed is when a producer had stored all its messages, or a consumer got its first.
	resumed time.Time
}

// afterCut is the number of messages that meet the cut.
const afterCut = 32

func (h *haunting) producer(t *testing.T, options pulsar.ProducerOptions) {
	options.Topic, options.DisableBatching = h.topic, true
	producer := h.app.producer(t, options)
	publish(t, producer, 0, 1, 10)()
	// Some of these are stored while their receipts are lost, and come again.
	h.path.SetDelay(50 * time.Millisecond)
	before := h.path.Sent.Load()
	stored := publish(t, producer, 1, 1+afterCut, h.bytes)
	for deadline := time.Now().Add(harness.Patience); h.path.Sent.Load() < before+int64(h.bytes) && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond) // Eventually looks too seldom to catch them in flight
	}
	h.path.Blackhole()
	h.path.SetDelay(0)
	last := publish(t, producer, 1+afterCut, 2+afterCut, 10)
	h.reconnect()
	stored()
	last()
	h.resumed = time.Now()
	h.sent = 2 + afterCut
}

func (h *haunting) consumer(t *testing.T, options pulsar.ConsumerOptions) {
	if options.Type == pulsar.Failover { // Only on a partition does the older of two namesakes stay the active one.
		h.topic = h.onePartitionOn(t, h.broker)
	}
	options.Topic = h.topic
	consumer := h.app.consumer(t, options)
	producer := h.direct.producer(t, pulsar.ProducerOptions{Topic: h.topic, DisableBatching: true})
	publish(t, producer, 0, 1, 10)()
	receive(t, consumer, 0, 1)
	h.path.Blackhole()
	publish(t, producer, 1, 1+afterCut, h.bytes)()
	h.reconnect()
	harness.Eventually(t, "a first message", func() error {
		if len(consumer.Chan()) == 0 {
			return errors.New("none has come")
		}
		return nil
	})
	h.resumed = time.Now()
	receive(t, consumer, 1, 1+afterCut)
}

func (c *openCluster) testGhosts(t *testing.T) {
	sticky, err := pulsar.NewKeySharedPolicySticky([]int{0, 65535})
	harness.Check(t, err)
	kinds := map[string]func(*haunting, *testing.T){
		"named producer": func(h *haunting, t *testing.T) { h.producer(t, pulsar.ProducerOptions{Name: "p"}) },
		"exclusive producer": func(h *haunting, t *testing.T) {
			h.producer(t, pulsar.ProducerOptions{Name: "p", ProducerAccessMode: pulsar.ProducerAccessModeExclusive})
		},
		"sticky consumer": func(h *haunting, t *testing.T) {
			h.consumer(t, pulsar.ConsumerOptions{Type: pulsar.KeyShared, KeySharedPolicy: sticky})
		},
	}
	for name, kind := range subscriptionTypes {
		kinds[name+" consumer"] = func(h *haunting, t *testing.T) { h.consumer(t, pulsar.ConsumerOptions{Type: kind}) }
	}

	for _, way := range []string{"cut", "backlog", "second proxy"} {
		tests := map[string]func(*testing.T){}
		for broker, check := range []string{"off", "on"} {
			for name, run := range kinds {
				tests[name+", liveness check "+check] = func(t *testing.T) { c.haunt(t, way, broker, run) }
			}
		}
		t.Run(way, func(t *testing.T) { together(t, tests) })
	}
	together(t, map[string]func(*testing.T){"live owner": c.testLiveOwner, "own intervals": c.testOwnIntervals})
}

func (c *openCluster) haunt(t *testing.T, way string, broker int, run func(*haunting, *testing.T)) {
	first := c.culvert(t)
	h := &haunting{openCluster: c, topic: c.topicOn(t, broker), broker: broker, path: newRelay(t, first.Addr), bytes: 100}
	// With a long interval, only an eviction can free the place in time.
	interval, ending := "10m", "evicted a ghost"
	next := first
	switch way {
	case "backlog":
		h.bytes = 256 << 10
	case "second proxy":
		next = c.culvert(t, "--allow-brokers", c.broker(1))
		interval, ending = "5s", "closed a " // for its silence, or because the liveness check closed its leg
	}
	h.app = newClient(t, pulsar.ClientOptions{URL: "pulsar://" + h.path.Addr, Description: "keepalive=" + interval})
	defer h.app.Close() // while its path still works
	var start time.Time
	h.reconnect = func() {
		start = time.Now()
		h.path.Retarget(next.Addr)
		h.path.Strand()
	}

	run(h, t)
	first.AwaitOutput(t, ending)
	ended, err := time.Parse(time.RFC3339, regexp.MustCompile(`time=(\S+) level=\w+ msg="` + ending).FindStringSubmatch(first.Output())[1])
	harness.Check(t, err)
	t.Logf("%s: from the reconnect, %.2f s to the ghost's end and %.2f s until the client works", t.Name(), ended.Sub(start).Seconds(), h.resumed.Sub(start).Seconds())
	// CI's machines are too uneven for a bound in real time, so there the scripted cluster holds it.
	if took := h.resumed.Sub(start); next == first && took > 6*time.Second && !testing.Short() {
		t.Errorf("the client was out of work for %v", took)
	}
	if h.sent > 0 {
		c.direct.storedOnce(t, h.topic, h.sent)
	}
	if refusal := ghostRefusals.FindString(h.app.logged()); refusal != "" {
		t.Errorf("the client met %s", refusal)
	}
}

func (c *openCluster) testLiveOwner(t *testing.T) {
	proxy, topic := c.culvert(t), c.topicOn(t, 0)
	owner, rival := newClient(t, pulsar.ClientOptions{URL: "pulsar://" + proxy.Addr}), newClient(t, pulsar.ClientOptions{URL: "pulsar://" + proxy.Addr})
	producer := owner.producer(t, pulsar.ProducerOptions{Topic: topic, Name: "p"})
	consumer := owner.consumer(t, pulsar.ConsumerOptions{Topic: topic, Name: "c"})

	if _, err := rival.CreateProducer(pulsar.ProducerOptions{Topic: topic, Name: "p"}); !strings.Contains(fmt.Sprint(err), "ProducerBusy") {
		t.Errorf("a second producer got %v", err)
	}
	if _, err := rival.Subscribe(pulsar.ConsumerOptions{Topic: topic, SubscriptionName: "s", Name: "c"}); !strings.Contains(fmt.Sprint(err), "ConsumerBusy") {
		t.Errorf("a second consumer got %v", err)
	}
	publish(t, producer, 0, 5, 10)()
	receive(t, consumer, 0, 5)
	if strings.Contains(proxy.Output(), "evicted") || strings.Contains(owner.logged(), "Reconnect") {
		t.Error("the owner lost its connection")
	}
}

// testOwnIntervals has two producers state their intervals in field 11 and fall silent.
func (c *openCluster) testOwnIntervals(t *testing.T) {
	proxy, topic := c.culvert(t), c.topicOn(t, 0)
	produce := func(conn io.ReadWriter, name string) error {
		body := wire.Message{}.WithText(wire.ProducerTopic, topic).WithUint(wire.ProducerID, 1).WithText(wire.ProducerName, name)
		_, err := pulsartest.Call(conn, wire.Command{Type: wire.Producer, Body: body}.WithID(1))
		return err
	}
	for _, seconds := range []uint64{60, 3} {
		hello := wire.NewConnect("test", "", "")
		hello.Body = hello.Body.WithText(wire.ConnectBroker, c.broker(0)).WithUint(wire.ConnectKeepAlive, seconds)
		if seconds == 60 { // the string and the varint in one CONNECT
			hello.Body = hello.Body.WithText(wire.ConnectProxyVersion, "another proxy")
		}
		harness.Check(t, produce(connect(t, proxy.Addr, hello), fmt.Sprint(seconds, "s")))
	}

	proxy.AwaitOutput(t, "keep_alive=3s")
	harness.Check(t, produce(connect(t, c.broker(0), wire.NewConnect("test", "", "")), "3s"))
	err := produce(connect(t, c.broker(0), wire.NewConnect("test", "", "")), "60s")
	if refusal, ok := errors.AsType[*wire.Refusal](err); !ok || refusal.Code != wire.ProducerBusy {
		t.Errorf("the patient producer's name gave %v, want it still taken", err)
	}
}
