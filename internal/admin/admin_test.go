package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"culvert/internal/kafka/wire"
	"culvert/internal/memnet"
	"culvert/internal/observe"
)

// proxy stands in for a proxy whose state a test sets.
type proxy struct {
	*observe.Listener
	state observe.State
}

func newProxy(name string) *proxy {
	p := &proxy{Listener: observe.NewListener(observe.Info{Name: name, Protocol: observe.Kafka}, nil)}
	p.state = observe.State{Ready: true, Brokers: []observe.Broker{{ID: "1", Up: true}, {ID: "2", Up: true, Leads: 4}}}
	codes := wire.Codes
	codes.Retriable = func(code int16) bool { return code == notLeader }
	p.SetCodes(codes)
	p.SetState(func() observe.State { return p.state })
	return p
}

func (p *proxy) client(id string) *observe.Client {
	c := p.Connect(netip.MustParseAddrPort("127.0.0.1:50000"))
	c.SetID(id)
	return c
}

func serverOf(p *proxy) *Server {
	s := New(Options{Version: "1.2.3"})
	s.SetListeners(p.Listener)
	return s
}

func ask(s *Server, method, path string) (code int, body string) {
	response := httptest.NewRecorder()
	s.routes().ServeHTTP(response, httptest.NewRequestWithContext(context.Background(), method, path, nil))
	return response.Code, response.Body.String()
}

func expect(t *testing.T, s *Server, path string, wantCode int, wantTexts ...string) string {
	t.Helper()
	code, body := ask(s, http.MethodGet, path)
	if code != wantCode {
		t.Errorf("%s gave %d, want %d", path, code, wantCode)
	}
	for _, text := range wantTexts {
		if !strings.Contains(body, text) {
			t.Errorf("%s lacks %q in:\n%s", path, text, body)
		}
	}
	return body
}

func TestReadiness(t *testing.T) {
	s := New(Options{})
	expect(t, s, "/readyz", 503, "no listener")
	a, b := newProxy("a"), newProxy("b")
	s.SetListeners(a.Listener, b.Listener)
	expect(t, s, "/readyz", 200)
	b.state.Obstacle = "add a setting"
	expect(t, s, "/readyz", 503, "clients cannot log in through listener b: add a setting")
	expect(t, s, "/status.json", 200, "Clients cannot log in")
	b.state.Ready = false
	expect(t, s, "/readyz", 503, "no broker that the cluster advertises answers for listener b")
	b.state.Brokers = nil
	expect(t, s, "/readyz", 503, "no broker answers for listener b")
	expect(t, s, "/healthz", 200)
	s.SetListeners(a.Listener)
	expect(t, s, "/readyz", 200)
	s.Drain()
	expect(t, s, "/readyz", 503, "draining")
	expect(t, s, "/healthz", 200)
	expect(t, s, "/metrics", 200, "culvert_draining 1")
}

func TestOnlyReadsAreServed(t *testing.T) {
	s := New(Options{Profiling: true})
	for _, path := range []string{"/", "/metrics", "/healthz", "/readyz", "/status.json", "/debug/pprof/heap"} {
		for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodDelete} {
			if code, _ := ask(s, method, path); code != http.StatusMethodNotAllowed {
				t.Errorf("%s %s gave %d", method, path, code)
			}
		}
	}
}

func TestProfilingIsOffUnlessAskedFor(t *testing.T) {
	expect(t, New(Options{}), "/debug/pprof/goroutine", 404)
	s := New(Options{Profiling: true})
	expect(t, s, "/debug/pprof/goroutine?debug=1", 200, "goroutine profile")
	expect(t, s, "/debug/pprof/cmdline", 404)
}

func TestMetrics(t *testing.T) {
	p := newProxy("main")
	p.state.Brokers[1].Up = false
	c := p.client("private-id")
	c.Topic("private-topic")
	c.Bytes(100, 40)
	for _, r := range []observe.Request{
		{API: "Produce", Broker: 1, Duration: 2 * time.Millisecond},
		{API: "Produce", Broker: 2, Duration: time.Minute, Code: 7},
	} {
		c.Part(r)
		c.Request(r)
	}
	c.Fault(observe.Fault{Kind: observe.IdleClose})
	s := serverOf(p)

	body := expect(t, s, "/metrics", 200,
		`culvert_build_info{version="1.2.3"} 1`,
		`culvert_ready{listener="main"} 1`,
		`culvert_connections{listener="main"} 1`,
		`culvert_client_bytes_total{direction="in",listener="main"} 100`,
		`culvert_client_bytes_total{direction="out",listener="main"} 40`,
		`culvert_requests_total{api="Produce",listener="main"} 2`,
		`culvert_request_duration_seconds_bucket{api="Produce",listener="main",le="0.001"} 0`,
		`culvert_request_duration_seconds_bucket{api="Produce",listener="main",le="30"} 1`,
		`culvert_request_duration_seconds_sum{api="Produce",listener="main"} 60.002`,
		`culvert_request_errors_total{api="Produce",error="REQUEST_TIMED_OUT",listener="main"} 1`,
		`culvert_broker_requests_total{api="Produce",broker="1",listener="main"} 1`,
		`culvert_broker_request_errors_total{api="Produce",broker="2",error="REQUEST_TIMED_OUT",listener="main"} 1`,
		`culvert_broker_up{broker="2",listener="main"} 0`,
		`culvert_faults_total{kind="idle_close",listener="main"} 1`,
		`culvert_faults_total{kind="ghost_evicted",listener="main"} 0`,
	)
	for line := range strings.Lines(body) {
		if !strings.HasPrefix(line, "#") && !strings.HasPrefix(line, "culvert_") || strings.Contains(line, "private") {
			t.Errorf("unexpected line %q", line)
		}
	}
	if complaints, err := promlint.New(strings.NewReader(body)).Lint(); err != nil || len(complaints) > 0 {
		t.Errorf("promlint: %v, %v", complaints, err)
	}

	manual, err := os.ReadFile("../../docs/operations.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, match := range regexp.MustCompile(`(?:# TYPE |kind=")(\w+)`).FindAllStringSubmatch(body, -1) {
		name := regexp.MustCompile(`^(culvert_(?:go|process)_).*`).ReplaceAllString(match[1], "$1*")
		if !strings.Contains(string(manual), "`"+name+"`") {
			t.Errorf("the manual does not explain %s", name)
		}
	}

	s.SetListeners(newProxy("next").Listener)
	if body := expect(t, s, "/metrics", 200, `listener="next"`); strings.Contains(body, `listener="main"`) {
		t.Error("a listener that has gone still has metrics")
	}
}

func TestOneBadLabelSpoilsNoScrape(t *testing.T) {
	p := newProxy("main")
	p.state.Brokers[0].ID = "\xff"
	expect(t, serverOf(p), "/metrics", 200, `culvert_broker_up{broker="2",listener="main"} 1`)
}

func TestEveryFaultHasWords(t *testing.T) {
	for kind := range observe.FaultKinds {
		if w := wording[kind]; kind.String() == "" || w.once == "" || (w.headline != "") != kind.ReachesClient() {
			t.Errorf("kind %d (%s) has %+v", kind, kind, w)
		}
	}
}

func TestClientListIsBoundedAndSearchable(t *testing.T) {
	p := newProxy("main")
	for i := range 2 * maxClients {
		p.client(fmt.Sprintf("app-%03d", i)).Topic(fmt.Sprint("Topic-", i))
	}
	p.client("zebra").Fault(observe.Fault{Kind: observe.Surfaced})
	s := serverOf(p)

	all := s.status("").Listeners[0]
	if len(all.Clients) != maxClients || all.MatchingClients != 2*maxClients+1 || all.Clients[0].ID != "zebra" || !all.Clients[0].Affected {
		t.Errorf("%d of %d clients, the first %+v", len(all.Clients), all.MatchingClients, all.Clients[0])
	}
	expect(t, s, "/status.json?client=topic-399", 200, `"id":"app-399"`, `"matching_clients":1,`)
}

func TestConnectionsOfOneClientAreSummed(t *testing.T) {
	p := newProxy("main")
	for _, topic := range []string{"b", "a", "b"} {
		c := p.client("app")
		c.Topic(topic)
		c.Bytes(10, 1)
		if topic == "a" {
			c.Fault(observe.Fault{Kind: observe.Surfaced})
		}
	}
	p.client("app").SetPrincipal("somebody else")
	clients := serverOf(p).status("").Listeners[0].Clients
	if c := clients[0]; len(clients) != 2 || c.Connections != 3 || c.BytesIn != 30 || !c.Affected || c.Source != "127.0.0.1" || fmt.Sprint(c.Topics) != "[a b]" {
		t.Errorf("%d clients, the first %+v", len(clients), c)
	}
}

func TestStatusHasNoNull(t *testing.T) {
	s := New(Options{})
	expect(t, s, "/status.json", 200, `"listeners":[]`)
	s.SetListeners(new(observe.Listener))
	if body := expect(t, s, "/status.json", 200); strings.Contains(body, "null") {
		t.Error(body)
	}
}

func TestPlotsFollowTrafficAndSurviveAReload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newProxy("main")
		s := serverOf(p)
		network := memnet.New()
		listener, err := network.Listen("10.0.0.1:80")
		if err != nil {
			t.Fatal(err)
		}
		go func() {
			if err := s.Serve(t.Context(), listener); err != nil {
				t.Error(err)
			}
		}()

		c := p.client("app")
		time.Sleep(sampleEvery / 2)
		for range plotPoints + 10 {
			produce := observe.Request{API: "Produce", Broker: 1, Duration: 8 * time.Millisecond}
			c.Part(produce)
			c.Request(produce)
			c.Request(observe.Request{API: "Fetch", Duration: 20 * time.Second})
			c.Bytes(1000, 10)
			time.Sleep(sampleEvery)
		}
		s.SetListeners(p.Listener, newProxy("new").Listener)

		var got struct {
			Listeners []struct {
				Current point
				History []point
				Brokers []load
			}
		}
		if err := json.Unmarshal(download(t, network, "http://10.0.0.1/status.json"), &got); err != nil {
			t.Fatal(err)
		}
		kept := got.Listeners[0]
		want := point{load: load{2, 0.008, 0.008}, BytesInPerSecond: 1000, BytesOutPerSecond: 10}
		want.At = time.Now().Unix()
		if len(kept.History) != plotPoints || kept.History[plotPoints-1] != want || kept.History[0].At != want.At-plotPoints+1 || kept.Current.P50Seconds != 0.008 {
			t.Errorf("%d points, now %+v, want %+v", len(kept.History), kept.Current, want)
		}
		if want := []load{{1, 0.008, 0.00996}, {}}; !reflect.DeepEqual(kept.Brokers, want) {
			t.Errorf("brokers = %+v, want %+v", kept.Brokers, want)
		}
	})
}

func download(t *testing.T, network *memnet.Network, url string) []byte {
	t.Helper()
	client := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, address string) (net.Conn, error) { return network.Dial(ctx, address) },
	}}
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	if err != nil {
		t.Fatal(err)
	}
	response, err := client.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return body
}
