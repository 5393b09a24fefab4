package rehearsal

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"culvert/internal/observe"
	"culvert/test/harness"
)

func TestOnRealKafka(t *testing.T) {
	if testing.Short() {
		t.Skip("the lessons have run on the demo's brokers")
	}
	kafka := harness.StartKafka(t, harness.KafkaOptions{})
	t.Run("Deny", func(t *testing.T) { testDeny(t, kafka) })
	t.Run("Limits", func(t *testing.T) { testLimits(t, kafka) })
	t.Run("Faults", func(t *testing.T) { testFaults(t, kafka) })
	t.Run("Lessons", func(t *testing.T) {
		for _, topic := range []string{"orders", "payments"} {
			_, err := kafka.Admin(t).CreateTopic(harness.Context(t), 1, 3, nil, topic)
			harness.Check(t, err)
			kafka.AwaitTopic(t, topic, 1)
		}
		// The first group makes the cluster create its topic of offsets, which a lesson has no time for.
		harness.Run(t, exec.Command("kcat", "-b", kafka.Direct(), "-G", "first", "orders", "-e"))
		eachLesson(t, func(t *testing.T, flags []string) *harness.Culvert { return kafka.Culvert(t, flags...) })
	})
}

// testDeny has Kafka's own tools take the refusals for those of ACLs.
func testDeny(t *testing.T, kafka *harness.Kafka) {
	open, secret, audit := kafka.Topic(t, 1), kafka.Topic(t, 1), filepath.Join(t.TempDir(), "audit.log")
	proxy := kafka.Culvert(t, "--rule", "api=DeleteTopics deny", "--rule", "topic="+secret+" deny", "--rule", "group=payroll deny",
		"--access-log", audit, "--access-log-only", "audit")
	tool := func(name string, args ...string) string {
		command := kafka.ToolCommand(name, append(args, "--bootstrap-server", proxy.Addr)...)
		command.Stdin = strings.NewReader("the payload\n")
		p := harness.Start(t, command)
		p.Wait(t)
		return p.Output()
	}
	for want, output := range map[string]string{
		"TopicAuthorizationException: A rule":               tool("topics", "--delete", "--topic", open),
		"Not authorized to access topics: [" + secret + "]": tool("console-producer", "--topic", secret),
		"Not authorized to access group: payroll":           tool("console-consumer", "--topic", open, "--group", "payroll"),
	} {
		if !strings.Contains(output, want) {
			t.Errorf("no %q in\n%s", want, output)
		}
	}
	tool("console-producer", "--topic", open)
	if listed := tool("topics", "--list"); !strings.Contains(listed, open) || strings.Contains(listed, secret) {
		t.Errorf("the topics are\n%s", listed)
	}
	if len(kafka.Stored(t, open)) != 1 || len(kafka.Stored(t, secret)) != 0 {
		t.Error("not just the allowed write was stored")
	}
	trail, err := os.ReadFile(audit)
	harness.Check(t, err)
	if text := string(trail); !strings.Contains(text, `"api":"DeleteTopics"`) || !strings.Contains(text, `"groups":["payroll"]`) || strings.Contains(text, `"api":"Produce"`) {
		t.Errorf("the audit trail is\n%s", text)
	}
}

// testFaults has an idempotent producer and a consumer come through every fault with each record once.
func testFaults(t *testing.T, kafka *harness.Kafka) {
	rules := []string{
		"api=Produce lose-answer probability=0.2 seed=1", "api=Produce,Fetch close probability=0.05", "api=Produce delay=300ms times=2",
		"api=Produce broker=2 error=NOT_ENOUGH_REPLICAS times=2", "api=Fetch throttle=500ms times=2", "api=Fetch silence times=1 for=10s", "broker=3 down for=5s",
	}
	admin := harness.FreeAddr(t)
	flags := []string{"--rehearse", "--admin", admin}
	for _, rule := range rules {
		flags = append(flags, "--rule", rule)
	}
	const records = 150
	topic, ctx := kafka.Topic(t, 3), harness.Context(t)
	proxy := kafka.Culvert(t, flags...)
	consumer := harness.Client(t, proxy.Addr, kgo.ConsumeTopics(topic), kgo.FetchMaxWait(200*time.Millisecond))
	producer := harness.Client(t, proxy.Addr, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	for n := range records {
		harness.Check(t, producer.ProduceSync(ctx, &kgo.Record{Topic: topic, Partition: int32(n % 3), Value: fmt.Append(nil, n)}).FirstErr())
	}
	for read := 0; read < records; {
		read += consumer.PollFetches(ctx).NumRecords()
		harness.Check(t, ctx.Err())
	}
	if stored := len(kafka.Stored(t, topic)); stored != records {
		t.Errorf("%d records are stored", stored)
	}
	var status struct {
		Listeners []struct{ Rules []observe.RuleStatus }
	}
	response, err := http.Get("http://" + admin + "/status.json")
	harness.Check(t, err)
	defer response.Body.Close()
	harness.Check(t, json.NewDecoder(response.Body).Decode(&status))
	for i, rule := range rules {
		if status.Listeners[0].Rules[i].Hits == 0 {
			t.Errorf("%q never struck", rule)
		}
	}
}
