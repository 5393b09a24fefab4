package pulsar_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"culvert/test/harness"
)

var subscriptionTypes = map[string]pulsar.SubscriptionType{
	"exclusive": pulsar.Exclusive, "failover": pulsar.Failover, "shared": pulsar.Shared, "key-shared": pulsar.KeyShared,
}

func (c *openCluster) testGoClient(t *testing.T, url string) {
	options := pulsar.ClientOptions{URL: url}
	app := newClient(t, options)
	tests := map[string]func(*testing.T){
		"both brokers": func(t *testing.T) {
			for broker := range 2 {
				topic := c.topicOn(t, broker)
				publish(t, app.producer(t, pulsar.ProducerOptions{Topic: topic}), 0, 50, 10)()
				app.storedOnce(t, topic, 50)
			}
		},
		"pattern":  app.testPattern,
		"schema":   app.testSchema,
		"chunking": app.testChunking,
		"sizes":    app.testMixedSizes,
		"unload": func(t *testing.T) {
			// An unload can fail a send, upon which the client closes the connection
			// and fails all else on it. So no other test may share it.
			app, topic := newClient(t, options), newTopic()
			consumer, producer := app.consumer(t, pulsar.ConsumerOptions{Topic: topic}), app.producer(t, pulsar.ProducerOptions{Topic: topic})
			for round := range 3 {
				stored := publish(t, producer, round*900, (round+1)*900, 1000)
				c.unload(t, topic)
				stored()
			}
			receive(t, consumer, 0, 2700)
			app.storedOnce(t, topic, 2700)
		},
	}
	for name, kind := range subscriptionTypes {
		tests["partitioned "+name] = func(t *testing.T) {
			topic := c.partitioned(t)
			consumer := app.consumer(t, pulsar.ConsumerOptions{Topic: topic, Type: kind})
			publish(t, app.producer(t, pulsar.ProducerOptions{Topic: topic, BatcherBuilderType: pulsar.KeyBasedBatchBuilder}), 0, 100, 10)()
			receive(t, consumer, 0, 100)
		}
	}
	together(t, tests)
}

func (c *client) testPattern(t *testing.T) {
	prefix := newTopic()
	publish(t, c.producer(t, pulsar.ProducerOptions{Topic: prefix + "-a"}), 0, 5, 10)()
	consumer := c.consumer(t, pulsar.ConsumerOptions{TopicsPattern: "persistent://public/default/" + prefix + "-.*", AutoDiscoveryPeriod: time.Second})
	publish(t, c.producer(t, pulsar.ProducerOptions{Topic: prefix + "-b"}), 5, 10, 10)()
	receive(t, consumer, 0, 10)
}

func (c *client) testSchema(t *testing.T) {
	type order struct {
		ID int `json:"id"`
	}
	topic, schema := newTopic(), pulsar.NewJSONSchema(`{"type":"record","name":"Order","fields":[{"name":"id","type":"int"}]}`, nil)
	consumer := c.consumer(t, pulsar.ConsumerOptions{Topic: topic, Schema: schema})
	_, err := c.producer(t, pulsar.ProducerOptions{Topic: topic, Schema: schema}).Send(harness.Context(t), &pulsar.ProducerMessage{Value: order{7}})
	harness.Check(t, err)
	message, err := consumer.Receive(harness.Context(t))
	harness.Check(t, err)
	var got order
	if err := message.GetSchemaValue(&got); err != nil || got.ID != 7 {
		t.Errorf("read %v, %v", got, err)
	}
	if _, err := c.CreateProducer(pulsar.ProducerOptions{Topic: topic, Schema: pulsar.NewStringSchema(nil)}); err == nil {
		t.Error("a producer with another schema was admitted")
	}
}

func (c *client) testChunking(t *testing.T) {
	topic, payload := newTopic(), make([]byte, 12<<20)
	rand.Read(payload)
	consumer := c.consumer(t, pulsar.ConsumerOptions{Topic: topic})
	producer := c.producer(t, pulsar.ProducerOptions{Topic: topic, EnableChunking: true, DisableBatching: true})
	_, err := producer.Send(harness.Context(t), &pulsar.ProducerMessage{Payload: payload})
	harness.Check(t, err)
	message, err := consumer.Receive(harness.Context(t))
	harness.Check(t, err)
	if !bytes.Equal(message.Payload(), payload) {
		t.Error("the payload changed")
	}
}

// testMixedSizes streams messages of which some pass through pipes, alone or in
// runs, and others through memory.
func (c *client) testMixedSizes(t *testing.T) {
	topic, random := newTopic(), make([]byte, 2<<20)
	rand.Read(random)
	sizes := []int{64 << 10, 64 << 10, 64 << 10, 10, 30 << 10, 700 << 10, 20 << 10, 64 << 10, 100, 1500 << 10, 64 << 10}
	payload := func(n int) []byte { return random[n : n+sizes[n%len(sizes)]] }
	consumer := c.consumer(t, pulsar.ConsumerOptions{Topic: topic})
	producer := c.producer(t, pulsar.ProducerOptions{Topic: topic, DisableBatching: true})
	ctx, count := harness.Context(t), 20*len(sizes)
	for n := range count {
		producer.SendAsync(ctx, &pulsar.ProducerMessage{Payload: payload(n)}, func(pulsar.MessageID, *pulsar.ProducerMessage, error) {})
	}
	for n := range count {
		message, err := consumer.Receive(ctx)
		harness.Check(t, err)
		if !bytes.Equal(message.Payload(), payload(n)) {
			t.Fatalf("message %d changed, or is out of order", n)
		}
		harness.Check(t, consumer.Ack(message))
	}
}

func testdata(name string) string { return harness.Path("test", "pulsar", "testdata", name) }

func java(t *testing.T, class string, args ...string) *exec.Cmd {
	t.Helper()
	return harness.Java(harness.CompileJava(t, harness.MavenJars(t, testdata("pom.xml")), testdata("java")), append([]string{class}, args...)...)
}

func python(t *testing.T, program string, args ...string) *exec.Cmd {
	t.Helper()
	return exec.Command(harness.Python(t, testdata("requirements.txt")), append([]string{"-u", testdata(program)}, args...)...)
}

// testOtherClients runs a driver per language. A driver goes through the
// features, then keeps an exclusive producer and consumer busy until its input
// closes, while its topic is unloaded and its path is cut.
func (c *openCluster) testOtherClients(t *testing.T, scheme string, start func(*testing.T, ...string) *harness.Culvert) {
	drivers := map[string]func(*testing.T) *exec.Cmd{
		"java":   func(t *testing.T) *exec.Cmd { return java(t, "Driver") },
		"python": func(t *testing.T) *exec.Cmd { return python(t, "driver.py") },
	}
	tests := map[string]func(*testing.T){}
	for name, prepare := range drivers {
		tests[name] = func(t *testing.T) {
			cmd, proxy, busy := prepare(t), start(t), c.topicOn(t, 0)
			path := newRelay(t, proxy.Addr)
			cmd.Args = append(cmd.Args, scheme+"://"+path.Addr, newTopic(), c.partitioned(t), busy)
			input, err := cmd.StdinPipe()
			harness.Check(t, err)
			driver := harness.Start(t, cmd)
			progress := func() {
				t.Helper()
				before := strings.Count(driver.Output(), "round trip")
				driver.Await(t, "progress", func() error {
					if strings.Count(driver.Output(), "round trip") < before+2 {
						return fmt.Errorf("stuck at %d round trips", before)
					}
					return nil
				})
			}

			progress()
			c.unload(t, busy)
			progress()
			path.Strand()
			proxy.AwaitOutput(t, "evicted a ghost")
			progress()
			harness.Check(t, input.Close())
			if status := driver.Wait(t); status != 0 {
				t.Fatalf("the driver ended with status %d", status)
			}
			if refusal := ghostRefusals.FindString(driver.Output()); refusal != "" {
				t.Errorf("the client met %s", refusal)
			}
			sent, _ := strconv.Atoi(regexp.MustCompile(`sent (\d+) in all`).FindStringSubmatch(driver.Output())[1])
			c.direct.storedOnce(t, busy, sent)
		}
	}
	together(t, tests)
}
