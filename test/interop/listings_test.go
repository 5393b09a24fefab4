package interop

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/test/clients"
	"culvert/test/harness"
)

// spread gives every broker a group and a transactional id to coordinate, and returns their names.
func (c cluster) spread(t *testing.T, topic string) []string {
	t.Helper()
	ctx, admin := harness.Context(t), c.Admin(t)
	// Names that differ by one in their last letter have different coordinators.
	names := []string{topic + "0", topic + "1", topic + "2"}
	for _, name := range names {
		harness.Check(t, admin.CommitAllOffsets(ctx, name, kadm.Offsets{topic: {0: {Topic: topic, At: 7, LeaderEpoch: -1}}}))
		_, _, err := harness.Client(t, c.Direct(), kgo.TransactionalID(name)).ProducerID(ctx)
		harness.Check(t, err)
	}
	return names
}

// listings checks what clients collect by asking every broker. The matrix has each client's groups.
func (c cluster) listings(t *testing.T) {
	// Each broker holds one partition, so a directory under the wrong id shows.
	topic := c.TopicOn(t, [][]int32{{1}, {2}, {3}}, "min.insync.replicas=1")
	c.write(t, topic, wave("a"))
	names, proxy := c.spread(t, topic), c.Culvert(t)
	t.Run("franz-go", func(t *testing.T) {
		got, want := listWithFranz(t, proxy.Addr, topic), listWithFranz(t, c.Direct(), topic)
		if len(want) != 3*len(names) || !slices.Equal(got, want) {
			t.Errorf("through Culvert:\n%s\ndirectly:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
		}
	})
	t.Run("Java", func(t *testing.T) { c.listWithJava(t, proxy, topic, names) })
	t.Run("kafka-go with real ids", func(t *testing.T) {
		groups, err := clients.KafkaGo(t, c.Culvert(t, "--broker-ids", "real").Addr).(clients.Admin).Groups(harness.Context(t))
		harness.Check(t, err)
		if missing := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(groups, name) }); len(missing) > 0 {
			t.Errorf("the listing lacks %q", missing)
		}
	})
}

// listWithFranz returns every entry about a topic, with the broker that gave it.
// franz-go says which broker it means, so its listings must be exact.
func listWithFranz(t *testing.T, bootstrap, topic string) (entries []string) {
	t.Helper()
	ctx, client := harness.Context(t), harness.Client(t, bootstrap)
	for _, id := range brokerIDs(t, client) {
		broker := client.Broker(int(id))
		groups, groupsErr := kmsg.NewPtrListGroupsRequest().RequestWith(ctx, broker)
		transactions, transactionsErr := kmsg.NewPtrListTransactionsRequest().RequestWith(ctx, broker)
		dirs, dirsErr := kadm.NewClient(client).DescribeBrokerLogDirs(ctx, id, nil)
		harness.Check(t, errors.Join(groupsErr, transactionsErr, dirsErr))
		for _, group := range groups.Groups {
			entries = append(entries, fmt.Sprintln(id, "group", group.Group))
		}
		for _, transaction := range transactions.TransactionStates {
			entries = append(entries, fmt.Sprintln(id, "transaction", transaction.TransactionalID))
		}
		dirs.EachPartition(func(p kadm.DescribedLogDirPartition) {
			entries = append(entries, fmt.Sprintln(id, p.Dir, p.Topic, p.Partition, p.Size))
		})
	}
	slices.Sort(entries)
	return slices.DeleteFunc(entries, func(entry string) bool { return !strings.Contains(entry, topic) })
}

// listWithJava uses Java's admin client, which does not say which broker it
// means. It removes repeated groups, and may show a transaction more than once.
func (c cluster) listWithJava(t *testing.T, proxy *harness.Culvert, topic string, names []string) {
	tools := clients.StartTools(t, c.Kafka)
	listed := func(line string) []string {
		output := tools.Run(t, line)
		if !strings.HasSuffix(output, "exit 0") {
			t.Errorf("%s fails:\n%.2000s", line, output)
		}
		found := regexp.MustCompile(topic+`\d`).FindAllString(output, -1)
		slices.Sort(found)
		return found
	}
	if groups := listed("consumer-groups --bootstrap-server " + proxy.Addr + " --list"); !slices.Equal(groups, names) {
		t.Errorf("the groups are %q, want %q", groups, names)
	}
	transactions := listed("transactions --bootstrap-server " + proxy.Addr + " list")
	t.Logf("%d transactions are listed in %d lines", len(names), len(transactions))
	if !slices.Equal(slices.Compact(transactions), names) {
		t.Errorf("the transactions are %q, want %q", transactions, names)
	}

	want := logDirs(t, tools.Run(t, "log-dirs --describe --topic-list "+topic+" --bootstrap-server "+c.Direct()))
	if len(want) != partitions {
		t.Fatalf("directly, the replicas are %q", want)
	}
	for _, brokers := range []string{"1,2,3", "2"} {
		output := tools.Run(t, "log-dirs --describe --topic-list "+topic+" --broker-list "+brokers+" --bootstrap-server "+proxy.Addr)
		got := logDirs(t, output)
		t.Logf("brokers %s have %q", brokers, got)
		if slices.ContainsFunc(got, func(replica string) bool { return !slices.Contains(want, replica) }) {
			t.Errorf("the replicas are %q, and really %q", got, want)
		}
		if len(got) < len(strings.Split(brokers, ",")) {
			// An answer that is left open needs a line that names the remedy.
			proxy.AwaitOutput(t, "--broker-ids")
		}
	}
}

// logDirs returns a line for each replica in the output of kafka-log-dirs.
func logDirs(t *testing.T, output string) (replicas []string) {
	t.Helper()
	for line := range strings.Lines(output) {
		if !strings.HasPrefix(line, "{") {
			continue
		}
		var report struct {
			Brokers []struct {
				Broker  int
				LogDirs []struct {
					LogDir     string
					Partitions []struct {
						Partition string
						Size      int
					}
				}
			}
		}
		harness.Check(t, json.Unmarshal([]byte(line), &report))
		for _, broker := range report.Brokers {
			for _, dir := range broker.LogDirs {
				for _, p := range dir.Partitions {
					replicas = append(replicas, fmt.Sprint(broker.Broker, " ", dir.LogDir, " ", p.Partition, " ", p.Size))
				}
			}
		}
	}
	return replicas
}
