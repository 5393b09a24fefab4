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

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/test/clients"
	"culvert/test/harness"
)

// million takes a topic from creation to a million records read, with Kafka's own tool and clients.
func (c cluster) million(t *testing.T) {
	proxy, topic := c.Culvert(t, harness.LogRequests...), harness.Name(t)
	c.Tool(t, "topics", "--bootstrap-server", proxy.Addr, "--create", "--topic", topic, "--partitions", "12", "--replication-factor", "3")
	c.AwaitTopic(t, topic, 12)

	got := harness.Run(t, clients.JavaCommand(t, "Million", proxy.Addr, topic, "12", "1000000"))
	if want := "written 1000000, retried 0\nread 1000000\nlisted 12 partitions of 1000000\n"; got != want {
		t.Errorf("the clients report:\n%swant:\n%s", got, want)
	}
	var lists []harness.Served
	harness.Eventually(t, "the admin client's request in the log", func() error {
		lists = slices.DeleteFunc(proxy.Served("ListOffsets"), func(s harness.Served) bool { return s.ClientID != "million-admin" })
		if len(lists) == 0 {
			return errors.New("not logged")
		}
		return nil
	})
	if len(lists) != 1 {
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
	dir, rest, topic := t.TempDir(), harness.FreeAddr(t), tr.Topic(t, 1)
	save := func(name string, lines ...string) string {
		harness.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(strings.Join(lines, "\n")+"\n"), 0o600))
		return filepath.Join(dir, name)
	}
	const converter = "org.apache.kafka.connect.storage.StringConverter"
	worker := harness.Start(t, clients.ConnectWorker(t, save("worker.properties",
		"bootstrap.servers="+tr.addr, "group.id="+topic, "listeners=http://"+rest, "plugin.discovery=service_load",
		"key.converter="+converter, "value.converter="+converter, "config.storage.topic="+topic+"-config",
		"offset.storage.topic="+topic+"-offsets", "offset.storage.partitions=3",
		"status.storage.topic="+topic+"-status", "status.storage.partitions=3")))

	var lines []string
	for _, r := range wave("line") {
		lines = append(lines, r.Value)
	}
	source, sink := save("source.txt", lines...), filepath.Join(dir, "sink.txt")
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

func sharing(mode string) func(trial, *testing.T) {
	return func(tr trial, t *testing.T) { tr.shareGroup(t, mode) }
}

// shareGroup expects each record at its first delivery, and at a second only
// where a consumer released it: Culvert must use up no attempt and lose no
// acknowledgement.
func (tr trial) shareGroup(t *testing.T, mode string) {
	const count = 1500
	topic, client := tr.Topic(t, partitions), harness.Client(t, tr.Direct())
	config := kmsg.NewPtrIncrementalAlterConfigsRequest()
	config.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: topic,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{
			{Name: "share.auto.offset.reset", Value: new("earliest")},
			{Name: "share.record.lock.duration.ms", Value: new("60000")},
		},
	}}
	response, err := config.RequestWith(harness.Context(t), client)
	harness.Check(t, err)
	harness.Check(t, kerr.ErrorForCode(response.Resources[0].ErrorCode))

	var want []string
	for batch := range count / 100 {
		var records []clients.Record
		for i := 100 * batch; i < 100*(batch+1); i++ {
			records = append(records, clients.Record{Partition: int32(i % partitions), Value: fmt.Sprint(i)})
			if want = append(want, fmt.Sprintf("%d 1\n", i)); mode == "explicit" && i%10 == 7 {
				want = append(want, fmt.Sprintf("%d 2\n", i))
			}
		}
		tr.write(t, topic, records)
	}
	got := slices.Sorted(strings.Lines(harness.Run(t, clients.JavaCommand(t, "Sharing", tr.addr, topic, mode, fmt.Sprint(count)))))
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("%d deliveries, want %d; unexpected (value, attempt): %.300q", len(got), len(want),
			strings.Join(slices.DeleteFunc(got, func(line string) bool { return slices.Contains(want, line) }), ""))
	}

	admin := kadm.NewClient(client)
	harness.Eventually(t, "every acknowledgement to reach its broker", func() error {
		groups, err := admin.DescribeShareGroupOffsets(t.Context(), topic)
		for p := int32(0); p < partitions && err == nil; p++ {
			if offset, known := groups[topic].Offsets[topic][p]; !known || offset.Lag != 0 {
				return fmt.Errorf("partition %d is at %+v", p, offset)
			}
		}
		return err
	})
}
