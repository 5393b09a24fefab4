// Package statuspage reads the status page in headless Chromium. With
// -screenshots DIRECTORY it saves what it saw.
package statuspage

import (
	"context"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"culvert/internal/admin"
	kafkawire "culvert/internal/kafka/wire"
	"culvert/internal/observe"
	pulsarwire "culvert/internal/pulsar/wire"
	"culvert/test/harness"
)

const markup = `<img src=x onerror="document.title='owned'"><b>bold</b>`

// scene is an admin port whose listeners report what the test tells them to.
type scene struct {
	*admin.Server
	url           string
	stop          func()
	kafka, pulsar *observe.Listener
}

func newScene(t *testing.T) *scene {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	harness.Check(t, err)
	s := &scene{
		Server: admin.New(admin.Options{Version: "1.2.3"}),
		url:    "http://" + listener.Addr().String() + "/",
		kafka:  observe.NewListener(observe.Info{Name: "orders", Protocol: observe.Kafka, Address: "127.0.0.1:9092"}, nil),
		pulsar: observe.NewListener(observe.Info{Name: "events", Protocol: observe.Pulsar, Address: "127.0.0.1:6650"}, nil),
	}
	s.kafka.SetCodes(kafkawire.Codes)
	s.pulsar.SetCodes(pulsarwire.Codes)
	s.brokersUp(true, true)
	s.pulsar.SetState(func() observe.State {
		return observe.State{Ready: true, Brokers: []observe.Broker{{ID: "pulsar-1:6650", Address: "pulsar-1:6650", Up: true}}}
	})
	s.SetListeners(s.kafka)

	ctx, cancel := context.WithCancel(t.Context())
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := s.Serve(ctx, listener); err != nil {
			t.Error(err)
		}
	})
	s.stop = func() {
		cancel()
		serving.Wait()
	}
	t.Cleanup(s.stop)
	return s
}

func (s *scene) brokersUp(first, second bool) {
	state := observe.State{Ready: first || second, ClusterID: "test", Brokers: []observe.Broker{
		{ID: "1", Address: "kafka-1:9092", Rack: "east", Leads: 8, Up: first, Problem: "connection refused"},
		{ID: "2", Address: "kafka-2:9092", Rack: "west", Leads: 4, Up: second, Problem: "connection refused", Since: time.Now()},
	}}
	s.kafka.SetState(func() observe.State { return state })
}

func connect(listener *observe.Listener, id, software, principal string, topics ...string) *observe.Client {
	c := listener.Connect(&net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 50000})
	c.SetID(id)
	c.SetSoftware(software)
	c.SetPrincipal(principal)
	for _, topic := range topics {
		c.Topic(topic)
	}
	return c
}

func TestVerdictFollowsTheCluster(t *testing.T) {
	s := newScene(t)
	checkout := connect(s.kafka, "checkout", "apache-kafka-java 4.4.0", "alice", "orders")
	connect(s.kafka, "audit", "librdkafka 2.0.2", "bob", "ledger").Fault(observe.Fault{Kind: observe.IdleClose, Broker: "1"})
	page := open(t, s.url)
	page.view(1280, "light")
	page.shows(".verdict", "All is well", "2 brokers answering, 2 client connections")
	page.shows(".clients", "checkout", "apache-kafka-java 4.4.0", "alice", "orders", "1 fault absorbed")
	page.shows(".faults", "absorbed", "An idle connection was closed by broker 1", "audit")

	checkout.Bytes(1<<20, 100)
	checkout.Request(observe.Request{API: "Produce", Duration: 2 * time.Millisecond})
	page.await(`[...document.querySelectorAll(".plot")].every(plot => plot.innerText.includes("peak") || plot.innerText.includes("Faults"))`)
	page.screenshot("well")

	checkout.Request(observe.Request{API: "Produce", Code: 29})
	page.shows(".verdict", "The cluster is reachable", "Brokers gave errors to", "checkout")
	page.shows(".clients", "TOPIC_AUTHORIZATION_FAILED")
	page.screenshot("refused")

	s.brokersUp(true, false)
	page.shows(".verdict", "1 problem, no errors for clients", "Broker 2 is not answering, and leads 4 partitions", "connection refused")
	checkout.Fault(observe.Fault{Kind: observe.Surfaced, Broker: "2"})
	page.shows(".verdict", "1 problem, 1 client affected", "checkout")
	page.shows(".brokers li:first-child", "Broker 2", "Down")
	page.shows(".clients tbody tr:first-child", "checkout", "Affected")
	if verdict := page.text(".verdict"); strings.Contains(verdict, "audit") {
		t.Errorf("the verdict names a client that saw nothing: %s", verdict)
	}

	harness.Check(t, chromedp.Do(page.ctx, chromedp.SendKeys(chromedp.CSS("#search"), "ledger")))
	page.shows(".clients", "1 found", "audit")

	s.brokersUp(false, false)
	page.shows(".verdict", "Clients cannot be served", "No broker answers")
	page.screenshot("outage")

	s.SetListeners(s.pulsar)
	connect(s.pulsar, "ledger-sync", "Pulsar-Java-v4.0.8", "").SetKeepAlive(10 * time.Second)
	page.shows(".verdict", "All is well")
	page.shows(".clients", "ledger-sync", "10 s")

	s.Drain()
	page.shows(".verdict", "Shutting down")
	s.stop()
	page.shows(".verdict", "Culvert does not answer")
}

func TestClientTextStaysTextInEveryView(t *testing.T) {
	s := newScene(t)
	page := open(t, s.url)
	s.SetListeners(s.kafka, s.pulsar)
	s.brokersUp(true, false)
	hostile := connect(s.kafka, markup, markup, markup, markup)
	hostile.Request(observe.Request{API: "Produce", Code: 7})
	hostile.Fault(observe.Fault{Kind: observe.Surfaced, Broker: "2", Detail: markup})
	hostile.Fault(observe.Fault{Kind: observe.LoginRefused, Detail: markup})
	long := strings.Repeat("w", 1000)
	connect(s.kafka, long, long, long, "a", "b", "c", "d", "e", long).Fault(observe.Fault{Kind: observe.BadInput, Detail: long})
	connect(s.pulsar, "\xff\u202e", "", "").Fault(observe.Fault{Kind: observe.GhostEvicted})

	for _, selector := range []string{".whom", ".faults", ".name", "[data-label=Software]", "[data-label=Principal]", "[data-label=Topics]"} {
		page.shows(selector, markup)
	}
	if evaluate[bool](page, `document.querySelector("main img, bdi b") !== null`) {
		t.Error("a client's markup became elements")
	}

	for _, view := range []struct {
		name, scheme string
		width        int64
	}{{"light", "light", 1280}, {"dark", "dark", 1280}, {"medium", "light", 800}, {"narrow", "light", 360}} {
		page.view(view.width, view.scheme)
		page.screenshot(view.name)
		if evaluate[bool](page, `[document.documentElement, ...document.querySelectorAll(".card")].some(e => e.scrollWidth > e.clientWidth)`) {
			t.Errorf("%s: content is wider than its box", view.name)
		}
		dark := evaluate[bool](page, `getComputedStyle(document.body).backgroundColor.match(/\d+/)[0] < 128`)
		if dark != (view.scheme == "dark") {
			t.Errorf("%s: dark background = %t", view.name, dark)
		}
	}

	for _, url := range evaluate[[]string](page, `performance.getEntriesByType("resource").map(entry => entry.name)`) {
		if !strings.HasPrefix(url, s.url) {
			t.Errorf("the page loaded %s", url)
		}
	}
}
