package observe

import (
	"bytes"
	"cmp"
	"fmt"
	"log/slog"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"
)

var source = netip.MustParseAddrPort("127.0.0.1:50000")

func kafkaListener(log *slog.Logger) *Listener {
	l := NewListener(Info{Name: "test", Protocol: Kafka}, log)
	l.SetCodes(Codes{Name: func(code int16) string {
		return cmp.Or(map[int16]string{7: "REQUEST_TIMED_OUT"}[code], fmt.Sprint(code))
	}})
	return l
}

func report(c *Client, topic []byte) {
	r := Request{API: "Produce", Version: 11, Broker: 2, Duration: 800 * time.Microsecond}
	c.SetID("billing")
	c.Topic(string(topic))
	c.Bytes(200, 60)
	c.Part(r)
	c.Request(r)
}

func TestReportingAllocatesNothing(t *testing.T) {
	c := kafkaListener(slog.Default()).Connect(source)
	topic := []byte("orders")
	if n := testing.AllocsPerRun(100, func() { report(c, topic) }); n != 0 {
		t.Errorf("%v allocations per request", n)
	}
}

func BenchmarkReport(b *testing.B) {
	c := kafkaListener(slog.Default()).Connect(source)
	topic := []byte("orders")
	b.ReportAllocs()
	for b.Loop() {
		report(c, topic)
	}
}

func TestClientCostsUnderOneKiB(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	const clients = 2000
	l := kafkaListener(nil)
	before := heap()
	for range clients {
		c := l.Connect(source)
		c.SetID(strings.Repeat("x", 10_000))
		c.SetSoftware("apache-kafka-java 4.4.0")
		c.SetPrincipal("billing")
		for i := range 16 {
			c.Topic(fmt.Sprint("topic-", i))
		}
	}
	if each := (heap() - before) / clients; each >= 1024 {
		t.Errorf("a client costs %d bytes", each)
	}
	runtime.KeepAlive(l)
}

func TestWhatAClientChoosesIsBounded(t *testing.T) {
	l := kafkaListener(nil)
	for i := range maxDeparted + 10 {
		c := l.Connect(source)
		c.SetID(fmt.Sprint(i))
		c.Fault(Fault{Kind: BadInput})
		c.Close()
	}
	c := l.Connect(source)
	for i := range 2 * maxRoles {
		c.Topic(fmt.Sprint(i))
		c.SetRole(Handle{ID: uint64(i)}, Role{Name: fmt.Sprint(i)})
		c.Request(Request{API: "Produce", Code: 7, Topic: fmt.Sprint(i)})
	}
	got := l.Clients()[0]
	if len(got.Topics) != maxTopics || !got.MoreTopics || !slices.IsSorted(got.Topics) || len(got.Roles) != maxRoles || !got.MoreRoles ||
		len(got.Troubles) != maxTroubles || len(got.ID) > maxNameBytes || len(l.Departed()) != maxDeparted {
		t.Errorf("%d departed, and %+v", len(l.Departed()), got)
	}
}

func TestLongNamesStayApartAndWhole(t *testing.T) {
	for pad := range 4 {
		long := strings.Repeat("x", pad) + strings.Repeat("😀", 200)
		a, b := Shorten(long+"a"), Shorten(long+"b")
		if a == b || !utf8.ValidString(a) || len(a) > maxNameBytes || Shorten(a) != a {
			t.Errorf("shortened to %q and %q", a, b)
		}
	}
}

func TestAClientThatReconnectsInALoopPushesNobodyOut(t *testing.T) {
	l := kafkaListener(nil)
	for _, id := range append([]string{"rare"}, slices.Repeat([]string{"loop"}, 2*maxDeparted)...) {
		c := l.Connect(source)
		c.SetID(id)
		c.Fault(Fault{Kind: LoginRefused})
		c.Close()
	}
	l.Connect(source).Close()
	if got := l.Departed(); len(got) != 2 || got[0].ID != "rare" {
		t.Errorf("departed = %+v", got)
	}
}

func TestTotalsOutliveConcurrentClients(t *testing.T) {
	l := kafkaListener(nil)
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			c := l.Connect(source)
			for range 100 {
				report(c, []byte("orders"))
			}
			c.Request(Request{API: "Produce", Code: 7})
			l.Clients()
			c.Close()
			c.Close()
		})
	}
	wg.Wait()
	if got, want := l.Traffic(), (Traffic{Accepted: 8, BytesIn: 160_000, BytesOut: 48_000}); got != want {
		t.Errorf("traffic = %+v, want %+v", got, want)
	}
	if got := l.Requests(); len(got) != 1 || got[0].Latency.Count() != 808 || got[0].Errors["REQUEST_TIMED_OUT"] != 8 {
		t.Errorf("requests = %+v", got)
	}
	if got := l.Parts(); len(got) != 1 || got[0].Broker != "2" || got[0].Latency.Count() != 800 {
		t.Errorf("parts = %+v", got)
	}
}

func TestLabelsAreBounded(t *testing.T) {
	l := kafkaListener(nil)
	c := l.Connect(source)
	for i := range maxAPIs + 5 {
		c.Request(Request{API: fmt.Sprint(i)})
	}
	if all := l.Requests(); len(all) != maxAPIs+1 || all[maxAPIs].API != Other || all[maxAPIs].Latency.Count() != 5 {
		t.Errorf("%d APIs, the last %+v", len(all), all[len(all)-1])
	}
	for code := range int16(maxCodes + 3) {
		c.Part(Request{API: "Fetch", Code: 1000 + code})
	}
	if codes := l.Parts()[0].Errors; len(codes) != maxCodes+1 || codes[Other] != 3 {
		t.Errorf("codes = %v", codes)
	}
}

func TestQuantile(t *testing.T) {
	var h Histogram
	if got := h.Quantile(0.5); got != 0 {
		t.Errorf("median of nothing = %v", got)
	}
	add := func(d time.Duration) {
		h.Buckets[bucketOf(d)]++
		h.Sums[bucketOf(d)] += d
	}
	for range 10 {
		add(1050 * time.Millisecond)
	}
	if median, p99 := h.Quantile(0.5), h.Quantile(0.99); median != 1050*time.Millisecond || p99 > 1100*time.Millisecond {
		t.Errorf("ten of 1.05 s have the median %v and the 99th percentile %v", median, p99)
	}
	if add(time.Hour); h.Quantile(0.99) != time.Hour {
		t.Errorf("beyond the last bound = %v", h.Quantile(0.99))
	}
	h = Histogram{}
	for i := range 1000 {
		add(5*time.Millisecond + time.Duration(i+1)*5*time.Microsecond)
	}
	if got := h.Quantile(0.9); (got - 9500*time.Microsecond).Abs() > 10*time.Microsecond {
		t.Errorf("the 90th percentile of 5 to 10 ms = %v", got)
	}
}

func TestRoutineFaultsDoNotPushOutRareOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := kafkaListener(nil)
		c := l.Connect(source)
		l.Fault(Fault{Kind: BrokerDown, Broker: "2"})
		for range 100 {
			time.Sleep(eventGap)
			c.Fault(Fault{Kind: IdleClose, Broker: "1"})
			c.Fault(Fault{Kind: IdleClose, Broker: "1"})
		}
		events := l.Events()
		if len(events) != EventsPerKind+1 || events[0].Count != 2 || events[EventsPerKind].Kind != BrokerDown {
			t.Errorf("events = %+v", events)
		}
		if n := l.FaultCounts()[IdleClose]; n != 200 {
			t.Errorf("counted %d idle closes", n)
		}
		if status := l.Clients()[0]; status.Absorbed != 200 || !status.LastSurfaced.IsZero() {
			t.Errorf("client = %+v", status)
		}
	})
}

func TestDebugLine(t *testing.T) {
	var out bytes.Buffer
	c := kafkaListener(slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{Level: slog.LevelDebug}))).Connect(source)
	c.SetID("two\nlines")
	r := Request{API: "Produce", Version: 9, Broker: 2, Duration: time.Millisecond, Code: 7}
	c.Part(r)
	c.Request(r)
	_, got, _ := strings.Cut(out.String(), "msg=")
	want := `request client=127.0.0.1:50000 client_id="two\nlines" api=Produce version=9 route=broker-2 took=1ms outcome=REQUEST_TIMED_OUT` + "\n"
	if got != want {
		t.Errorf("got  %swant %s", got, want)
	}
}

func TestLimitedLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		log := NewLimitedLog(slog.New(slog.NewTextHandler(&out, nil)))
		for i := range 100 {
			log.With("client", i).Warn("flood")
		}
		log.Warn("rare")
		time.Sleep(time.Second)
		log.Warn("flood")
		lines := slices.Collect(strings.Lines(out.String()))
		if len(lines) != logBurst+2 || !strings.Contains(lines[logBurst], "rare") || !strings.Contains(lines[logBurst+1], "dropped=90") {
			t.Errorf("logged:\n%s", &out)
		}
	})
}
