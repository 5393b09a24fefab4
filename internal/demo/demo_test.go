package demo

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// runUntil starts the demo, and returns its output up to the line that holds
// last. The end of the test interrupts it.
func runUntil(t *testing.T, options Options, last string) string {
	t.Helper()
	reader, writer := io.Pipe()
	options.Out = writer
	ended := make(chan error, 1)
	go func() {
		ended <- Run(t.Context(), options)
		writer.Close()
	}()
	t.Cleanup(func() { check(t, <-ended) })
	defer reader.Close()

	var story strings.Builder
	for lines := bufio.NewScanner(reader); lines.Scan(); {
		story.WriteString(lines.Text() + "\n")
		if strings.Contains(lines.Text(), last) {
			return story.String()
		}
	}
	t.Fatalf("the demo ended after:\n%s", &story)
	return ""
}

func TestDemo(t *testing.T) {
	options := Options{Listener: listen(t), Admin: listen(t)}
	address, page := options.Listener.Addr().String(), "http://"+options.Admin.Addr().String()+"/"
	story := runUntil(t, options, "-C -t orders")
	for _, pattern := range []string{
		`real brokers: 0 at ` + address + `, 1 at ` + address + `, 2 at ` + address,
		`Broker 0 .* got 20 records, for partitions 0,3\n.*Broker 1 .* partitions 1,4\n.*Broker 2 .* partitions 2,5`,
		`closed [1-9]\d* connections\n.*Culvert .*\n.*wrote 6 of 6 .* no error`,
		`from 0,1,2,0,1,2 to 1,2,0,1,2,0\n.*followed [1-9].*\n.*wrote 6 of 6 .* no error`,
		`marked 1 broker as down`,
		`wrote 4 of 6 .* partitions 0,3\n(.*\n)+.*wrote 4 of 6 .* partitions 0,3`,
		`found it again.*\n(.*Culvert.*\n)?.*wrote 6 of 6 .* no error`,
		`read 320 records`,
		`Status +` + page,
		`kcat -b ` + address,
	} {
		if !regexp.MustCompile(pattern).MatchString(story) {
			t.Errorf("no %q in:\n%s", pattern, story)
		}
	}

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	visitor, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.ConsumeTopics(liveTopic))
	check(t, err)
	defer visitor.Close()
	if fetches := visitor.PollFetches(ctx); fetches.NumRecords() == 0 {
		t.Errorf("no traffic after the tour: %v", fetches.Err())
	}

	response, err := http.Get(page + "status.json")
	check(t, err)
	defer response.Body.Close()
	status, err := io.ReadAll(response.Body)
	check(t, err)
	for _, text := range []string{`"ready":true`, `"id":"demo-shop"`, `"kind":"broker_back"`} {
		if !strings.Contains(string(status), text) {
			t.Errorf("no %s in %s", text, status)
		}
	}
}

func TestInterruptWhileABrokerIsFrozen(t *testing.T) {
	story := runUntil(t, Options{Listener: listen(t), Admin: listen(t), Advertise: "localhost:1"}, "says nothing")
	if !strings.Contains(story, "real brokers: 0 at localhost:1, 1 at localhost:1") {
		t.Error(story)
	}
}
