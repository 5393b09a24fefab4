// Package statuspage reads the status page in headless Chromium.
package statuspage

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"culvert/internal/admin"
	kafkawire "culvert/internal/kafka/wire"
	"culvert/internal/memory"
	"culvert/internal/observe"
	pulsarwire "culvert/internal/pulsar/wire"
	"culvert/internal/rule"
	"culvert/test/browser"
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
		{ID: "2", Address: "kafka-2:9092", Rack: "west", Leads: 4, Up: second, Problem: "connection refused", Since: time.Now(), Topics: []string{"orders"}},
	}}
	s.kafka.SetState(func() observe.State { return state })
}

func connect(listener *observe.Listener, id, software, principal string, topics ...string) *observe.Client {
	c := listener.Connect(netip.MustParseAddrPort("127.0.0.1:50000"))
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
	checkout := connect(s.kafka, "checkout", "apache-kafka-java 4.4.0", "alice", "a", "b", "c", "d", "e", "orders")
	connect(s.kafka, "audit", "librdkafka 2.0.2", "bob", "ledger").Fault(observe.Fault{Kind: observe.IdleClose, Broker: "1"})
	page := browser.Open(t, s.url)
	page.Shows(".verdict", "All is well", "2 brokers answering, and 2 client connections")
	page.Shows(".clients", "checkout", "apache-kafka-java 4.4.0", "alice", "1 fault absorbed")
	page.Shows(".faults", "absorbed", "An idle connection was closed by broker 1", "audit")

	checkout.SetView("one broker", "its library is not known")
	page.Shows("[data-label=View]", "one broker", "its library is not known")
	page.Press(".clients .more", kb.Enter)
	page.Shows(".clients", "orders", "Show fewer")
	page.Press(".clients .more", kb.Enter)
	page.Shows(".clients", "+2 more")

	s.brokersUp(true, false)
	page.Shows(".verdict", "1 problem, 1 client affected", "Broker 2 is not answering, and leads 4 partitions", "connection refused")
	page.ShowsOnly(".verdict .chip", "orders", "checkout")
	page.ShowsOnly(".harmed", "orders")
	page.Shows(".brokers li:first-child", "Broker 2", "Down")
	page.Shows(".clients tbody tr:first-child", "checkout", "Affected")

	page.Press("#search", "ledger")
	page.Shows("#found", "1 found", "audit")
	page.Visit(browser.Evaluate[string](page, "location.href"))
	page.Shows("#found", "1 found", "audit")
	page.Shows(".verdict", "1 problem, 1 client affected")
	page.Await(`document.querySelector(".verdict h2").getBoundingClientRect().bottom < innerHeight`)
	page.Screenshot("search")
	page.Visit(s.url)

	s.brokersUp(false, false)
	page.Shows(".verdict", "Clients cannot be served", "No broker answers")
	page.ShowsOnly("[data-label=Health] .toned", "Affected", "Affected")
	page.Screenshot("outage")

	s.SetListeners(s.pulsar)
	connect(s.pulsar, "ledger-sync", "Pulsar-Java-v4.0.8", "").SetKeepAlive(10 * time.Second)
	page.Shows(".verdict", "All is well")
	page.Shows(".clients", "ledger-sync", "10 s")

	s.Drain()
	page.Shows(".verdict", "Shutting down")
	s.stop()
	page.Shows(".verdict", "Culvert does not answer")
}

func TestPlotsHaveATimeAxisAndAReadout(t *testing.T) {
	s := newScene(t)
	page := browser.Open(t, s.url)
	app := connect(s.kafka, "app", "", "")
	app.Request(observe.Request{API: "Produce", Duration: 1050 * time.Millisecond})
	page.Shows(".peak", "1.05 s")
	if axis := page.Text(".time"); !regexp.MustCompile(`^(\d\d:\d\d(:\d\d)?\n?){8,}$`).MatchString(axis) {
		t.Errorf("the time axes read %q", axis)
	}
	// The cursor walks back to the second of that request, which the present figures have long left.
	const latency = ".plot:nth-child(3) "
	page.ShowsOnly(latency+"b", "–", "–")
	for range 300 {
		if page.Press(latency+".chart", kb.ArrowLeft); page.Text(latency+"b") != "–\n–" {
			break
		}
	}
	page.ShowsOnly(latency+"b", "1.05 s", "1.05 s")
	page.Screenshot("readout")
	page.Press(latency+".chart", kb.Escape)
	page.ShowsOnly(".readout")

	middle := browser.Evaluate[[]float64](page, `(r => [r.right - 2, r.top + 30])(document.querySelector(".chart").getBoundingClientRect())`)
	page.Click(middle[0], middle[1])
	page.Shows(".readout", "at ")
}

func TestAGatewaysAnswerIsNotTakenForCulverts(t *testing.T) {
	culvert, err := url.Parse(newScene(t).url)
	harness.Check(t, err)
	var code atomic.Int32
	gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if code.Load() == 0 {
			httputil.NewSingleHostReverseProxy(culvert).ServeHTTP(w, r)
			return
		}
		w.WriteHeader(int(code.Load()))
		_, _ = io.WriteString(w, `{"message": "no upstream"}`)
	}))
	t.Cleanup(gateway.Close)
	page := browser.Open(t, gateway.URL)
	for status, text := range map[int32]string{http.StatusBadGateway: "HTTP 502", http.StatusOK: "HTTP 200"} {
		code.Store(0)
		page.Shows(".verdict", "All is well")
		code.Store(status)
		page.Shows(".verdict.bad", "Culvert does not answer", text)
	}
}

func TestClientTextStaysTextInEveryView(t *testing.T) {
	s := newScene(t)
	page := browser.Open(t, s.url)
	s.SetListeners(s.kafka, s.pulsar)
	s.brokersUp(true, false)
	hostile := connect(s.kafka, markup, markup, markup, markup)
	hostile.Request(observe.Request{API: "Produce", Code: 7})
	hostile.Fault(observe.Fault{Kind: observe.Surfaced, Broker: "2", Detail: markup})
	hostile.Fault(observe.Fault{Kind: observe.LoginRefused, Detail: markup})
	long := strings.Repeat("w", 1000)
	connect(s.kafka, long, long, long, "a", "b", "c", "d", "e", long).Fault(observe.Fault{Kind: observe.BadInput, Detail: long})
	connect(s.pulsar, "", "", "").SetRole(observe.Handle{}, observe.Role{Name: markup, Topic: markup, Subscription: long})
	connect(s.pulsar, "\xff\u202e", "", "").Fault(observe.Fault{Kind: observe.GhostEvicted})

	for _, selector := range []string{".clients-named", ".faults", ".name", "[data-label=Software]", "[data-label=Principal]", "[data-label=Topics]", ".roles"} {
		page.Shows(selector, markup)
	}
	if browser.Evaluate[bool](page, `document.querySelector("main img, bdi b") !== null`) {
		t.Error("a client's markup became elements")
	}

	for _, view := range []struct {
		name, scheme string
		width        int64
	}{{"light", "light", 1280}, {"dark", "dark", 1280}, {"tight", "light", 1040}, {"medium", "light", 800}, {"narrow", "light", 360}} {
		page.View(view.width, view.scheme)
		page.Screenshot(view.name)
		if browser.Evaluate[bool](page, `[document.documentElement, ...document.querySelectorAll(".card")].some(e => e.scrollWidth > e.clientWidth)`) {
			t.Errorf("%s: content is wider than its box", view.name)
		}
		dark := browser.Evaluate[bool](page, `getComputedStyle(document.body).backgroundColor.match(/\d+/)[0] < 128`)
		if dark != (view.scheme == "dark") {
			t.Errorf("%s: dark background = %t", view.name, dark)
		}
	}

	for _, url := range browser.Evaluate[[]string](page, `performance.getEntriesByType("resource").map(entry => entry.name)`) {
		if !strings.HasPrefix(url, s.url) {
			t.Errorf("the page loaded %s", url)
		}
	}
}

func TestMemoryAndRehearsalsAreShown(t *testing.T) {
	s, budgets := newScene(t), memory.NewBudgets(16<<20)
	rig := observe.NewListener(observe.Info{Name: "rig", Protocol: observe.Kafka, Rehearsal: true}, nil)
	rig.SetState(s.kafka.State)
	rules := new(rule.Live)
	rules.Replace([]rule.Rule{{Text: "client-id=" + markup + " close", Fault: rule.Fault{Close: true}}})
	rig.SetRules(rules)
	s.SetListeners(rig)
	page := browser.Open(t, s.url)
	page.Shows(".rehearsal", "rig injects faults on purpose", markup, "active", "0 requests hit")

	hog, late := budgets.NewAccount(), budgets.NewAccount()
	connect(rig, "hog", "", "").SetAccount(hog)
	connect(rig, "late", "", "").SetAccount(late)
	var held memory.Hold
	harness.Check(t, hog.Requests.Reserve(t.Context(), &held, 20<<20))
	go func() { _ = late.Requests.Reserve(t.Context(), new(memory.Hold), 10<<20) }()
	page.Shows(".verdict", "Clients wait for memory", "late")
	page.ShowsOnly(".holders", "hog 20 MiB")
	page.ShowsOnly(".waiters", "late")
	page.Rows("hog: Fine", "late: Slowed")
	page.Screenshot("memory")
	held.Release()
	page.ShowsOnly(".holders", "late 10 MiB")
	page.Shows(".verdict", "All is well")
}
