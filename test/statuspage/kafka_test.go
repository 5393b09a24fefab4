package statuspage

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"culvert/test/browser"
	"culvert/test/harness"
)

// onCall is a Culvert in front of real Kafka, with its page open.
type onCall struct {
	*browser.Tab
	t     *testing.T
	kafka *harness.Kafka
	proxy *harness.Culvert
	admin string
}

func TestVerdictOnRealKafka(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes minutes")
	}
	kafka := harness.StartKafka(t, harness.KafkaOptions{Properties: []string{
		"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer", "allow.everyone.if.no.acl.found=true",
	}})
	for _, test := range []struct {
		name string
		run  func(*onCall)
	}{{"Denial", (*onCall).denial}, {"Freeze", (*onCall).freeze}, {"Failover", (*onCall).failover}, {"Outage", (*onCall).outage}} {
		t.Run(test.name, func(t *testing.T) {
			admin := harness.FreeAddr(t)
			proxy := kafka.Culvert(t, "--admin", admin)
			test.run(&onCall{browser.Open(t, "http://"+admin), t, kafka, proxy, admin})
		})
	}
}

// keepWriting writes to each partition of the topics five times a second.
func (o *onCall) keepWriting(id string, partitions int32, topics ...string) {
	client := harness.Client(o.t, o.proxy.Addr, kgo.ClientID(id), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	o.repeat(func(ctx context.Context) {
		for _, topic := range topics {
			for p := range partitions {
				client.TryProduce(ctx, &kgo.Record{Topic: topic, Partition: p}, nil)
			}
		}
	})
}

func (o *onCall) keepReading(id, topic string) {
	client := harness.Client(o.t, o.proxy.Addr, kgo.ClientID(id), kgo.ConsumeTopics(topic))
	o.repeat(func(ctx context.Context) { client.PollFetches(ctx) })
}

func (o *onCall) repeat(work func(context.Context)) {
	var working sync.WaitGroup
	o.t.Cleanup(working.Wait)
	working.Go(func() {
		for ctx, ticks := o.t.Context(), time.Tick(200*time.Millisecond); ctx.Err() == nil; <-ticks {
			work(ctx)
		}
	})
}

// serves waits until a path of the admin port has text in its answer.
func (o *onCall) serves(path, text string) {
	o.t.Helper()
	harness.Eventually(o.t, path, func() error {
		response, err := http.Get("http://" + o.admin + path)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		if err != nil || strings.Contains(string(body), text) {
			return err
		}
		return fmt.Errorf("no %q in %.3000s", text, body)
	})
}

func (o *onCall) denial() {
	open, secret := o.kafka.Topic(o.t, 1), o.kafka.Topic(o.t, 1)
	results, err := o.kafka.Admin(o.t).CreateACLs(harness.Context(o.t),
		kadm.NewACLs().Deny("User:ANONYMOUS").DenyHosts().Operations(kadm.OpAll).Topics(secret).ResourcePatternType(kadm.ACLPatternLiteral))
	harness.Check(o.t, err)
	harness.Check(o.t, results[0].Err)
	o.keepWriting("calm", 1, open)
	harness.Eventually(o.t, "a denial", func() error {
		job := exec.Command("kcat", "-b", o.proxy.Addr, "-X", "client.id=nightly", "-C", "-e", "-t", secret)
		if output, _ := job.CombinedOutput(); !strings.Contains(string(output), "authorization failed") {
			return fmt.Errorf("kcat said %q", output)
		}
		return nil
	})
	o.Shows(".earlier", "TOPIC_AUTHORIZATION_FAILED", secret, "nightly")
	o.Shows(".verdict", "All is well")
	o.Rows("calm: Fine", "nightly: Left")
	o.Shows("[data-label=View]", "real", "one")
	o.Screenshot("kafka-denial")
}

func (o *onCall) freeze() {
	var topics []string
	for _, leader := range []int32{2, 3, 2, 3, 2, 1} {
		topics = append(topics, o.kafka.TopicOn(o.t, [][]int32{{leader}}))
	}
	broken := topics[5]
	o.keepWriting("writer", 1, topics...)
	o.keepReading("starving", broken)
	o.keepReading("calm", topics[0])
	o.Rows("calm: Fine", "starving: Fine", "writer: Fine")
	o.Await(fmt.Sprintf(`[...document.querySelectorAll("[data-label=Topics]")].map(e => /[^+]*\+2 more|%s|%s/.test(e.innerText)).every(Boolean)`, broken, topics[0]))

	thaw := o.kafka.Freeze(o.t, 1)
	blamesBrokerOne := func() {
		o.t.Helper()
		o.Shows(".verdict", "1 problem, 2 clients affected", "Broker 1 is not answering")
		o.ShowsOnly(".verdict .chip", broken, "starving", "writer")
		o.ShowsOnly(".harmed", broken, broken)
		o.Rows("calm: (Fine|Recovered)", "starving: Affected", "writer: Affected")
	}
	blamesBrokerOne()
	o.Screenshot("kafka-freeze")
	// By then the controller has fenced the broker, and the consumer has long been told nothing new.
	o.Await(`/For (7\d|8\d|9\d|1\d\d)\ss|\smin/.test(document.querySelector(".verdict").innerText)`)
	blamesBrokerOne()

	advice := exec.Command("sh", "-c", o.Text(".verdict code"))
	advice.Env = append(advice.Environ(), "PATH="+filepath.Dir(harness.Binary(o.t))+":"+os.Getenv("PATH"))
	if output, _ := advice.CombinedOutput(); !strings.Contains(string(output), broken) {
		o.t.Errorf("%s said:\n%s", advice, output)
	}

	thaw()
	o.Shows(".verdict", "All is well")
	o.Rows("calm: (Fine|Recovered)", "starving: (Fine|Recovered)", "writer: (Fine|Recovered)")
}

func (o *onCall) failover() {
	topic := o.kafka.Topic(o.t, 3)
	o.keepWriting("writer", 3, topic)
	o.keepReading("reader", topic)
	o.ShowsOnly("[data-label=Topics]", topic, topic)

	o.kafka.Kill(o.t, 2)
	o.Shows(".verdict", "Broker 2 is not answering", "2 clients affected", topic)
	o.Shows(".verdict", "Broker 2 is not answering", "1 problem, no client affected")
	o.Rows("reader: (Fine|Recovered)", "writer: (Fine|Recovered)")
	o.Screenshot("kafka-failover")

	o.proxy.Restart(o.t)
	o.serves("/metrics", `culvert_broker_up{broker="2",listener="kafka-`+strings.TrimPrefix(o.proxy.Addr, "127.0.0.1:")+`"} 0`)
	o.Shows(".verdict", "Broker 2 is not answering")

	o.kafka.Start(o.t, 2)
	o.Shows(".verdict", "All is well", "3 brokers answering")
}

func (o *onCall) outage() {
	topic := o.kafka.Topic(o.t, 3)
	o.keepReading("reader", topic)
	o.ShowsOnly("[data-label=Topics]", topic)
	o.serves("/readyz", "ready")
	for _, id := range harness.BrokerIDs {
		o.kafka.Freeze(o.t, id)
	}
	o.Shows(".verdict", "Clients cannot be served", "reader")
	o.Rows("reader: Affected")
	o.serves("/readyz", "no broker")
}
