package interop

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"culvert/test/clients"
	"culvert/test/harness"
)

// console runs Kafka's tools on two routes. In its lines, ADDR stands for the
// option that names the route, and NAME for the topic.
type console struct {
	cluster
	tools        *clients.Tools
	proxy, topic string
}

// sameOutput expects Kafka's tools to print through Culvert what they print directly.
func (c cluster) sameOutput(t *testing.T) {
	con := console{c, clients.StartTools(t, c.Kafka), c.front(t), c.Topic(t, partitions)}
	c.TopicOn(t, [][]int32{{2}}) // With broker 2 dead, every filter finds something.
	c.write(t, con.topic, wave("a"))
	groups := c.spread(t, con.topic)
	describe := func(t *testing.T, filtered string) {
		con.same(t, "topics ADDR --describe", "Replicas: 3,1,2")
		for _, filter := range []string{"under-replicated", "under-min-isr", "at-min-isr", "unavailable"} {
			con.same(t, "topics ADDR --describe --"+filter+"-partitions", filtered)
		}
		con.same(t, "metadata-quorum ADDR describe --status", `LeaderId:\s+0`)
		con.same(t, "consumer-groups ADDR --list", groups[2])
		con.same(t, "consumer-groups ADDR --describe --all-groups --state", groups[2])
		con.same(t, "features ADDR describe", "metadata.version")
		con.same(t, "configs ADDR --describe --entity-type brokers --entity-name 3 --all", "broker.rack=rack-3")
		if c.Version == harness.Kafka4 {
			con.same(t, "cluster list-endpoints ADDR --include-fenced-brokers", "rack-2")
		}
	}
	t.Run("Healthy", func(t *testing.T) {
		describe(t, "")
		con.same(t, "consumer-groups ADDR --describe --all-groups", groups[2])
		con.same(t, "configs ADDR --describe --entity-type broker-loggers --entity-name 2", "")
		con.same(t, "api-versions ADDR", `id: 2 rack: rack-2`)
	})
	t.Run("Changes", con.changes)
	t.Run("DeadBroker", func(t *testing.T) {
		c.Stop(t, 2)
		describe(t, "Partition:")
		con.same(t, "api-versions ADDR", `id: 3 rack: rack-3`)
		// The controller would hold the broker's place until its long session ends.
		if output := con.run(t, con.proxy, "cluster unregister ADDR --id 2"); !slices.Contains(output, "exit 0") {
			t.Errorf("unregister fails: %q", output)
		}
		c.Start(t, 2)
		c.AwaitHealth(t)
	})
}

var (
	addresses = regexp.MustCompile(`127\.0\.0\.1(:| +)\d+`)
	// The controller adds to its log twice a second.
	quorumProgress = regexp.MustCompile(`(HighWatermark|MaxFollowerLag\w*):.*`)
	// A broker's own addresses are hidden.
	listeners = regexp.MustCompile(`(?m)^ *(advertised\.listeners|listeners|controller\.quorum\.voters)=.*$`)
	// Each broker here has a directory of another name, and Java's admin client
	// does not say which broker it asks. So the reassignment tool prints "any".
	directories = regexp.MustCompile(`"log_dirs":\[[^\]]*\]`)
)

// run returns a tool's lines without what may differ between the routes. They
// are sorted, because tools print brokers in the order of a hash of their address.
func (con console) run(t *testing.T, bootstrap, line string) []string {
	t.Helper()
	output := con.tools.Run(t, strings.NewReplacer("ADDR", "--bootstrap-server "+bootstrap, "NAME", con.topic).Replace(line))
	for _, varying := range []*regexp.Regexp{listeners, addresses, quorumProgress, directories} {
		output = varying.ReplaceAllString(output, "…")
	}
	var lines []string
	for line := range strings.Lines(strings.ReplaceAll(output, con.topic, "NAME")) {
		lines = append(lines, strings.Join(strings.Fields(line), " "))
	}
	slices.Sort(lines)
	return lines
}

// same compares the output of a tool that changes nothing, which must succeed
// and match a pattern. Culvert's run counts when the direct ones before and after
// it agree, since brokers learn of a change at different times.
func (con console) same(t *testing.T, line, pattern string) {
	t.Helper()
	var got, want []string
	harness.Eventually(t, "a steady output of "+line, func() error {
		want, got = con.run(t, con.Direct(), line), con.run(t, con.proxy, line)
		if !slices.Contains(want, "exit 0") || !regexp.MustCompile(strings.ReplaceAll(pattern, con.topic, "NAME")).MatchString(strings.Join(want, "\n")) {
			return fmt.Errorf("directly it fails or lacks %q:\n%.3000s", pattern, strings.Join(want, "\n"))
		}
		return difference(con.run(t, con.Direct(), line), want)
	})
	if err := difference(got, want); err != nil {
		t.Errorf("%s:\n%.3000v", line, err)
	}
}

// difference names the lines that only one of two outputs has.
func difference(got, want []string) error {
	var errs []error
	rest := slices.Clone(want)
	for _, line := range got {
		if i := slices.Index(rest, line); i >= 0 {
			rest = slices.Delete(rest, i, i+1)
		} else {
			errs = append(errs, fmt.Errorf("extra:   %s", line))
		}
	}
	for _, line := range rest {
		errs = append(errs, fmt.Errorf("missing: %s", line))
	}
	return errors.Join(errs...)
}

// changes makes the same changes on each route, to a topic of its own, and compares what the tools say.
func (con console) changes(t *testing.T) {
	var transcripts [][]string
	for _, bootstrap := range []string{con.Direct(), con.proxy} {
		con.topic = harness.Name(t)
		transcripts = append(transcripts, con.reassign(t, bootstrap))
	}
	if err := difference(transcripts[1], transcripts[0]); err != nil {
		t.Error(err)
	}
}

// reassign places a topic, and moves a replica from broker 1 to broker 3 under a throttle.
func (con console) reassign(t *testing.T, bootstrap string) (transcript []string) {
	do := func(line, text string) {
		t.Helper()
		output := con.run(t, bootstrap, line)
		if all := strings.Join(output, "\n"); !slices.Contains(output, "exit 0") || !strings.Contains(all, text) {
			t.Fatalf("%s at %s fails or lacks %q:\n%.3000s", line, bootstrap, text, all)
		}
		transcript = append(transcript, output...)
	}
	do("topics ADDR --create --topic NAME --replica-assignment 1:2", "Created topic")
	con.AwaitTopic(t, con.topic, 1)
	do("topics ADDR --alter --topic NAME --partitions 2 --replica-assignment 1:2,3:2", "")
	con.AwaitTopic(t, con.topic, 2)
	// A throttle lets a follower's first fetch of 1 MiB pass.
	con.write(t, con.topic, slices.Repeat(bulk()[:1], 16))

	// The proposal is random, so only the current placement is compared.
	topics := writeFile(t, `{"version":1,"topics":[{"topic":"`+con.topic+`"}]}`)
	generated := strings.Join(con.run(t, bootstrap, "reassign-partitions ADDR --generate --broker-list 2,3 --topics-to-move-json-file "+topics), "\n")
	current := regexp.MustCompile(`.*"partition":0,"replicas":\[1,2\].*`).FindString(generated)
	if current == "" || !strings.Contains(generated, "Proposed partition reassignment") {
		t.Fatalf("--generate at %s prints:\n%s", bootstrap, generated)
	}
	transcript = append(transcript, current)

	plan := "reassign-partitions ADDR --reassignment-json-file " +
		writeFile(t, `{"version":1,"partitions":[{"topic":"`+con.topic+`","partition":0,"replicas":[2,3]}]}`)
	do(plan+" --execute --throttle 1000", "Successfully started")
	con.same(t, "reassign-partitions ADDR --list", "adding: 3")
	con.same(t, "topics ADDR --describe --topic NAME", "Adding Replicas: 3")
	con.same(t, "configs ADDR --describe --entity-type brokers --entity-name 3", "follower.replication.throttled.rate=1000")
	con.same(t, "configs ADDR --describe --topic NAME", "follower.replication.throttled.replicas=0:3")
	do(plan+" --verify", "still in progress")
	do(plan+" --execute --additional --throttle 1000000000", "throttle limit was set")
	con.same(t, "topics ADDR --describe --topic NAME", `Partition: 0 Leader: 2 Replicas: 2,3 `)
	do(plan+" --verify", "Clearing broker-level throttles")
	con.same(t, "configs ADDR --describe --entity-type brokers", `(?s)^.{0,300}$`)
	return transcript
}
