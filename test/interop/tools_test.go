package interop

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"culvert/test/harness"
)

// tools follows a topic and a group from creation to deletion with Kafka's command-line tools.
func (c cluster) tools(t *testing.T) {
	proxy, name := c.Culvert(t), harness.Name(t)
	realPort := regexp.MustCompile(strings.NewReplacer(",", "|", "127.0.0.1", "").Replace(
		strings.Join([]string{c.Seeds(), c.Direct(), c.Advertised(1), c.Advertised(2), c.Advertised(3)}, ",")))
	run := func(line, stdin string, wants ...string) {
		t.Helper()
		expand := strings.NewReplacer("NAME", name, "ADDR", proxy.Addr).Replace
		args := strings.Fields(expand(line))
		cmd := c.ToolCommand(args[0], args[1:]...)
		cmd.Stdin = strings.NewReader(stdin)
		output := harness.Run(t, cmd)
		missing := slices.DeleteFunc(wants, func(want string) bool { return regexp.MustCompile(expand(want)).MatchString(output) })
		if len(missing) > 0 || realPort.MatchString(output) {
			t.Errorf("%s lacks %q or names a broker's port (%q):\n%.2000s", line, missing, realPort.FindString(output), output)
		}
	}
	const at = " --bootstrap-server ADDR "
	run("topics"+at+"--create --topic NAME --partitions 3 --replication-factor 3 --config retention.ms=86400000", "", "Created topic")
	c.AwaitTopic(t, name, 3)
	run("topics"+at+"--describe --topic NAME", "", `PartitionCount: 3\s+ReplicationFactor: 3`, "retention.ms=86400000")
	run("console-producer"+at+"--topic NAME", "one\ntwo\nthree\n")
	run("console-consumer"+at+"--topic NAME --group NAME --from-beginning --max-messages 3", "", "one", "two", "three")
	run("consumer-groups"+at+"--describe --group NAME", "", `NAME\s+NAME\s+\d\s+([1-3])\s+[1-3]\s+0\s`)
	run("configs"+at+"--describe --entity-type brokers --all", "", "min.insync.replicas=2")
	if testing.Short() {
		return
	}
	run("api-versions"+at, "", `ADDR \(id: \d+`, `Produce\(0\): 0 to \d+ \[usable`)
	run("cluster cluster-id"+at, "", `Cluster ID: \w+`)
	run("get-offsets"+at+"--topic NAME", "", `NAME:0:\d`, `NAME:1:\d`, `NAME:2:\d`)
	run("log-dirs --bootstrap-server "+c.Culvert(t, "--broker-ids", "one").Addr+" --describe --topic-list NAME", "", `("partition":"NAME-0".*){3}`)
	run("transactions"+at+"describe-producers --topic NAME --partition 0", "", "ProducerId")
	run("transactions"+at+"list", "", "TransactionalId")
	run("configs"+at+"--alter --topic NAME --add-config retention.ms=7200000", "", "Completed updating")
	run("topics"+at+"--alter --topic NAME --partitions 6", "")
	c.AwaitTopic(t, name, 6)
	run("producer-perf"+at+"--topic NAME --num-records 20000 --record-size 500 --throughput -1", "", "20000 records sent")
	run("consumer-perf"+at+"--topic NAME --num-records 20003 --timeout 60000", "", ", 20003, ")
	run("consumer-groups"+at+"--reset-offsets --to-earliest --execute --group NAME --topic NAME", "", `NAME\s+NAME\s+5\s+0`)
	run("consumer-groups"+at+"--list", "", "NAME")
	run("consumer-groups"+at+"--delete --group NAME", "", "was successful")
	run("topics"+at+"--delete --topic NAME", "")
}
