package accesslog

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"culvert/internal/observe"
	"culvert/internal/rule"
)

// disk takes so many more bytes, and is stuck until that channel is closed.
type disk struct {
	strings.Builder
	room  int
	stuck chan struct{}
	mu    sync.Mutex
}

func (d *disk) Write(b []byte) (int, error) {
	if d.stuck != nil {
		<-d.stuck
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	n := min(len(b), d.room)
	d.room -= n
	d.Builder.Write(b[:n])
	if n < len(b) {
		return n, syscall.ENOSPC
	}
	return n, nil
}

func (*disk) Close() error { return nil }

func clientOf(f *File, only ...Selector) *observe.Client {
	listener := new(observe.Listener)
	listener.SetCodes(observe.Codes{Name: func(int16) string { return "TOPIC_AUTHORIZATION_FAILED" }})
	listener.SetAccessLog(f.For("main", only))
	c := listener.Connect(netip.MustParseAddrPort("10.0.0.7:50000"))
	c.SetID("checkout")
	return c
}

func apisIn(t *testing.T, text string) (apis []string) {
	t.Helper()
	for text := range strings.Lines(text) {
		var l line
		if json.Unmarshal([]byte(text), &l) != nil {
			l.API = "torn"
		}
		apis = append(apis, l.API+l.Cause)
	}
	return apis
}

func flushed() {
	time.Sleep(flushEvery)
	synctest.Wait()
}

func TestALineHasAllFactsAndStaysOneLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &disk{room: 1 << 20}
		f := start(d, slog.New(slog.DiscardHandler))
		c := clientOf(f)
		c.SetSoftware("java 4.4")
		c.SetPrincipal("a\n\"b\xff")
		c.Request(observe.Request{API: "Produce", Version: 13, Duration: 1500 * time.Microsecond, Code: 29, Detail: &observe.Detail{
			Topics: []string{"b", "a", "b", ""}, Groups: []string{"g"}, Brokers: []string{"2"}, BytesIn: 100, BytesOut: 40, Rule: "deny",
		}})
		wide := new(observe.Detail)
		for i := range 1000 {
			wide.Topics = append(wide.Topics, fmt.Sprint(i, strings.Repeat("w", 30_000)))
		}
		c.Request(observe.Request{API: "Metadata", Detail: wide})
		f.Close()
		first, second, _ := strings.Cut(d.String(), "\n")
		want := `{"time":"2000-01-01T00:00:00.000Z","listener":"main","source":"10.0.0.7:50000","client_id":"checkout","software":"java 4.4",` +
			`"principal":"a\n\"b\ufffd","api":"Produce","version":13,"topics":["a","b"],"groups":["g"],"brokers":["2"],` +
			`"bytes_in":100,"bytes_out":40,"duration_ms":1.5,"outcome":"TOPIC_AUTHORIZATION_FAILED","rule":"deny"}`
		if first != want {
			t.Errorf("got  %s\nwant %s", first, want)
		}
		if len(second) > 40_000 || !strings.Contains(second, `"more_topics":900`) {
			t.Errorf("a wide request takes %d bytes", len(second))
		}
	})
}

func TestSelectorsNarrowTheLog(t *testing.T) {
	for want, only := range map[string][]Selector{
		"[SASLAuthenticate Produce Fetch Heartbeat DeleteTopics wrong password]": nil,
		"[SASLAuthenticate Fetch DeleteTopics wrong password]":                   {{Audit: true}},
		"[Produce DeleteTopics]": {{Match: rule.Match{Topic: rule.Patterns{"ord*"}}}},
		"[DeleteTopics]":         {{Audit: true, Match: rule.Match{Topic: rule.Patterns{"ord*"}}}},
		"[Produce Heartbeat]":    {{Match: rule.Match{Group: rule.Patterns{"*"}}}, {Match: rule.Match{Broker: rule.Patterns{"1"}}}},
		"[Fetch]":                {{Match: rule.Match{API: rule.Patterns{"Fetch"}, Source: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}}}},
		"[]":                     {{Match: rule.Match{ClientID: rule.Patterns{"other"}}}},
	} {
		d := &disk{room: 1 << 20}
		f := start(d, slog.New(slog.DiscardHandler))
		c := clientOf(f, only...)
		c.Request(observe.Request{API: "SASLAuthenticate"})
		c.Request(observe.Request{API: "Produce", Detail: &observe.Detail{Topics: []string{"logs", "orders"}, Brokers: []string{"1"}}})
		c.Request(observe.Request{API: "Fetch", Code: 29, Topic: "secret"})
		c.Request(observe.Request{API: "Heartbeat", Detail: &observe.Detail{Groups: []string{"billing"}}})
		c.Request(observe.Request{API: "DeleteTopics", Detail: &observe.Detail{Topics: []string{"orders"}, Change: true}})
		c.Fault(observe.Fault{Kind: observe.LoginRefused, Detail: "wrong password"})
		f.Close()
		if got := fmt.Sprint(apisIn(t, d.String())); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAClientThatNoProxySawIsAudited(t *testing.T) {
	d, listener := &disk{room: 1 << 20}, new(observe.Listener)
	f := start(d, slog.New(slog.DiscardHandler))
	listener.SetAccessLog(f.For("main", []Selector{{Audit: true}}))
	listener.Refused(netip.MustParseAddrPort("10.0.0.7:50000"), &rule.Refusal{Rule: "deny", Reason: "denies this client"})
	f.Close()
	for _, want := range []string{`"source":"10.0.0.7:50000"`, `"outcome":"connection_refused"`, "denies this client"} {
		if !strings.Contains(d.String(), want) {
			t.Errorf("no %s in %s", want, d.String())
		}
	}
}

func TestAStuckDiskCostsLinesAndNoTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		d := &disk{room: 1 << 30, stuck: make(chan struct{})}
		f := start(d, slog.New(slog.NewTextHandler(&log, nil)))
		c, began := clientOf(f), time.Now()
		const requests = 100_000
		for range requests {
			c.Request(observe.Request{API: "Produce"})
		}
		if _, dropped := f.Counts(); time.Since(began) > 0 || dropped == 0 {
			t.Errorf("%d dropped after %v", dropped, time.Since(began))
		}
		f.Close()
		close(d.stuck)
		synctest.Wait()
		written, dropped := f.Counts()
		if time.Since(began) != closeWait || written+dropped != requests || int(written) != strings.Count(d.String(), "\n") || d.Len() > 2*maxPendingBytes {
			t.Errorf("%d written in %d bytes and %d dropped, after %v", written, d.Len(), dropped, time.Since(began))
		}
		if !strings.Contains(log.String(), fmt.Sprint("lines=", dropped)) {
			t.Error(log.String())
		}
	})
}

func TestAFullDiskSpoilsOneLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		d := &disk{room: 200}
		f := start(d, slog.New(slog.NewTextHandler(&log, nil)))
		c := clientOf(f)
		for _, api := range []string{"first", "cut", "lost"} {
			c.Request(observe.Request{API: api})
			flushed()
		}
		time.Sleep(time.Minute)
		d.mu.Lock()
		d.room = 1000
		d.mu.Unlock()
		c.Request(observe.Request{API: "last"})
		f.Close()
		written, dropped := f.Counts()
		if got := apisIn(t, d.String()); !slices.Equal(got, []string{"first", "torn", "last"}) || written != 2 || dropped != 2 {
			t.Errorf("%v, with %d written and %d dropped", got, written, dropped)
		}
		if strings.Count(log.String(), syscall.ENOSPC.Error()) != 1 {
			t.Error(log.String())
		}
	})
}

func TestRotationLosesNoLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		check := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		path := filepath.Join(t.TempDir(), "access.log")
		f, err := Open(path, slog.New(slog.DiscardHandler))
		check(err)
		defer f.Close()
		c := clientOf(f)
		logs := func(api string, want ...string) {
			t.Helper()
			c.Request(observe.Request{API: api})
			flushed()
			text, err := os.ReadFile(path)
			check(err)
			if got := apisIn(t, string(text)); !slices.Equal(got, want) {
				t.Errorf("got %v, want %v", got, want)
			}
		}
		logs("a", "a")
		logs("b", "a", "b")
		check(os.Rename(path, path+".1"))
		logs("renamed", "renamed")
		check(os.Rename(path, path+".2"))
		check(os.WriteFile(path, nil, 0o600))
		logs("created", "created")
		check(os.Truncate(path, 0))
		logs("truncated", "truncated")
	})
}

func TestADenialIsAuditedWhateverElseBefellItsRequest(t *testing.T) {
	d := &disk{room: 1 << 20}
	f := start(d, slog.New(slog.DiscardHandler))
	c := clientOf(f, Selector{Audit: true})
	c.Request(observe.Request{API: "Produce", Detail: &observe.Detail{Unanswered: "closed"}})
	c.Request(observe.Request{API: "Fetch", Detail: &observe.Detail{Unanswered: "closed", Refused: true}})
	f.Close()
	if got := fmt.Sprint(apisIn(t, d.String())); got != "[Fetch]" {
		t.Error(got)
	}
}

func TestLinesAreNotCountedAsWrittenWhileTheirFileStaysAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		check := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		var log strings.Builder
		path := filepath.Join(t.TempDir(), "access.log")
		f, err := Open(path, slog.New(slog.NewTextHandler(&log, nil)))
		check(err)
		c := clientOf(f)
		logs := func(api string) {
			c.Request(observe.Request{API: api})
			flushed()
		}
		check(os.Rename(path, path+".1"))
		check(os.Mkdir(path, 0o700)) // Not even root can append to this.
		logs("meanwhile")
		time.Sleep(reopenPatience)
		logs("lost")
		check(os.Remove(path))
		logs("back")
		f.Close()
		for name, want := range map[string]string{path + ".1": "[meanwhile]", path: "[back]"} {
			text, err := os.ReadFile(name)
			check(err)
			if got := fmt.Sprint(apisIn(t, string(text))); got != want {
				t.Errorf("%s holds %s", name, got)
			}
		}
		if written, dropped := f.Counts(); written != 2 || dropped != 1 || !strings.Contains(log.String(), "is a directory") {
			t.Errorf("%d written and %d dropped, and the log has %q", written, dropped, log.String())
		}
	})
}
