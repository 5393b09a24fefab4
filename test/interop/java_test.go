package interop

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"culvert/test/clients"
	"culvert/test/harness"
)

// million takes a topic from creation to a million records read, with Kafka's own tool and clients.
func (c cluster) million(t *testing.T, flags []string) {
	proxy, topic := c.Culvert(t, slices.Concat(harness.LogRequests, flags)...), harness.Name(t)
	c.Tool(t, "topics", "--bootstrap-server", proxy.Addr, "--create", "--topic", topic, "--partitions", "12", "--replication-factor", "3")
	c.AwaitTopic(t, topic, 12)

	got := harness.Run(t, clients.JavaCommand(t, "Million", proxy.Addr, topic, "12", "1000000"))
	if want := "written 1000000, retried 0\nread 1000000\nlisted 12 partitions of 1000000\n"; got != want {
		t.Errorf("the clients report:\n%swant:\n%s", got, want)
	}
	// The admin client sends one request to each leader that it sees.
	leaders := len(brokerIDs(t, harness.Client(t, proxy.Addr)))
	var lists []harness.Served
	harness.Eventually(t, "the admin client's requests in the log", func() error {
		lists = slices.DeleteFunc(proxy.Served("ListOffsets"), func(s harness.Served) bool { return s.ClientID != "million-admin" })
		if len(lists) < leaders {
			return errors.New("not logged")
		}
		return nil
	})
	if len(lists) != leaders {
		t.Errorf("listOffsets took %d requests: %v", len(lists), lists)
	}
}

// streams kills an exactly-once application and starts another, which restores
// its in-memory state. No count may be skipped or repeated.
func (tr trial) streams(t *testing.T) {
	const words, repeats = 10, 60
	input, output, state := tr.Topic(t, partitions), tr.Topic(t, partitions), t.TempDir()
	feed := func() {
		var records []clients.Record
		for i := range words * repeats {
			records = append(records, clients.Record{Partition: int32(i % partitions), Value: fmt.Sprint("word", i%words)})
		}
		tr.write(t, input, records)
	}
	start := func() *harness.Process {
		return harness.Start(t, clients.JavaCommand(t, "Counting", tr.addr, input, output, state))
	}
	first := start()
	feed()
	tr.awaitCount(t, output, 1)
	feed()
	first.Kill()
	start()
	feed()

	got, want := map[string]int{}, map[string]int{}
	for _, r := range tr.awaitCount(t, output, 3*words*repeats) {
		word, _, _ := strings.Cut(string(r.Value), "=")
		got[word]++
		want[word] = 3 * repeats
		if string(r.Value) != fmt.Sprintf("%s=%d", word, got[word]) {
			t.Fatalf("count %d of %s is %s", got[word], word, r.Value)
		}
	}
	if !maps.Equal(got, want) {
		t.Errorf("the counts end at %v, want %v", got, want)
	}
}

// connectWorker has a distributed worker copy a file through a topic.
func (tr trial) connectWorker(t *testing.T) {
	rest, topic := harness.FreeAddr(t), tr.Topic(t, 1)
	const converter = "org.apache.kafka.connect.storage.StringConverter"
	worker := harness.Start(t, clients.ConnectWorker(t, writeFile(t,
		"bootstrap.servers="+tr.addr, "group.id="+topic, "listeners=http://"+rest, "plugin.discovery=service_load",
		"key.converter="+converter, "value.converter="+converter, "config.storage.topic="+topic+"-config",
		"offset.storage.topic="+topic+"-offsets", "offset.storage.partitions=3",
		"status.storage.topic="+topic+"-status", "status.storage.partitions=3")))

	var lines []string
	for _, r := range wave("line") {
		lines = append(lines, r.Value)
	}
	source, sink := writeFile(t, lines...), filepath.Join(t.TempDir(), "sink.txt")
	for class, config := range map[string]map[string]string{
		"FileStreamSource": {"file": source, "topic": topic},
		"FileStreamSink":   {"file": sink, "topics": topic},
	} {
		config["connector.class"] = class
		worker.Await(t, "a connector", func() error {
			return put(t.Context(), fmt.Sprintf("http://%s/connectors/%s-%s/config", rest, topic, class), config)
		})
	}
	worker.Await(t, "the copy", func() error {
		if got, err := os.ReadFile(sink); err != nil || string(got) != strings.Join(lines, "\n")+"\n" {
			return fmt.Errorf("it has %d lines of %d (%w)", bytes.Count(got, []byte("\n")), len(lines), err)
		}
		return nil
	})
}

func put(ctx context.Context, url string, body any) error {
	text, err := json.Marshal(body)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPut, url, bytes.NewReader(text))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		return errors.New(response.Status)
	}
	return nil
}
