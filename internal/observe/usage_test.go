package observe

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func wantUsage(t *testing.T, l *Listener, want ...string) {
	t.Helper()
	var got []string
	for _, u := range l.Usage() {
		got = append(got, fmt.Sprintf("%s/%s/%s: %d requests, %d errors, bytes %d %d, records %d %d",
			u.Principal, u.ClientID, u.Topic, u.Requests, u.Errors, u.BytesIn, u.BytesOut, u.RecordBytesIn, u.RecordBytesOut))
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestUsageIsCountedUnderTheChosenLabels(t *testing.T) {
	l := kafkaListener(nil)
	c := l.Connect(source)
	c.SetID("app")
	c.SetPrincipal("team\xff")
	work := func() {
		c.Bytes(1000, 100)
		c.Request(Request{API: "Produce", Code: 7, Topic: "b", Detail: &Detail{Records: map[string]int{"a": 300, "b": 600}}})
		c.Request(Request{API: "Fetch", Detail: &Detail{Records: map[string]int{"a": 50}}})
		c.Request(Request{API: "Metadata", Detail: &Detail{Topics: []string{"a", "unused"}}})
	}
	work()
	wantUsage(t, l)

	l.SetUsage(UsageOptions{Principal: true, Topic: true, MaxSeries: 10})
	work()
	l.SetUsage(UsageOptions{Principal: true, Topic: true, MaxSeries: 10})
	wantUsage(t, l,
		"team\uFFFD//: 1 requests, 0 errors, bytes 1000 100, records 0 0",
		"team\uFFFD//a: 2 requests, 0 errors, bytes 0 0, records 300 50",
		"team\uFFFD//b: 1 requests, 1 errors, bytes 0 0, records 600 0")

	l.SetUsage(UsageOptions{ClientID: true, MaxSeries: 10})
	work()
	c.Close()
	wantUsage(t, l, "/app/: 3 requests, 1 errors, bytes 1000 100, records 900 50")
}

func TestUsageIsBoundedAndFreesIdlePlaces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := kafkaListener(nil)
		l.SetUsage(UsageOptions{ClientID: true, MaxSeries: 2})
		ask := func(id string) {
			c := l.Connect(source)
			defer c.Close()
			c.SetID(id)
			c.Request(Request{API: "Metadata"})
		}
		for i := range 100 {
			ask(fmt.Sprint(i))
		}
		ask("0")
		const rest = " requests, 0 errors, bytes 0 0, records 0 0"
		wantUsage(t, l, "/0/: 2"+rest, "/1/: 1"+rest, "/other/: 98"+rest)
		time.Sleep(usageKept + time.Minute)
		ask("0")
		wantUsage(t, l, "/0/: 3"+rest)
		ask("new")
		wantUsage(t, l, "/0/: 3"+rest, "/new/: 1"+rest)
	})
}

func TestBytesBeyondTheBoundStillHaveNoTopic(t *testing.T) {
	l := kafkaListener(nil)
	l.SetUsage(UsageOptions{Topic: true, MaxSeries: 1})
	c := l.Connect(source)
	c.Request(Request{API: "Produce", Detail: &Detail{Records: map[string]int{"a": 1}}})
	c.Request(Request{API: "Produce", Detail: &Detail{Records: map[string]int{"b": 2}}})
	c.Bytes(10, 1)
	wantUsage(t, l,
		"//: 0 requests, 0 errors, bytes 10 1, records 0 0",
		"//a: 1 requests, 0 errors, bytes 0 0, records 1 0",
		"//other: 1 requests, 0 errors, bytes 0 0, records 2 0")
}
