package pulsar_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"culvert/test/harness"
)

func (c *openCluster) testRules(t *testing.T) {
	tests := map[string]func(*testing.T){"byte rate": c.testByteRate, "access log": c.testAccessLog}
	// The brokers deduplicate, so a client that retries gets through each fault with every message stored once.
	for _, fault := range []string{"lose-answer times=1", "api=SEND close times=1", "api=SEND delay=2s times=1", "api=SEND silence times=1"} {
		tests[fault] = func(t *testing.T) {
			topic := newTopic()
			proxy := c.onlyWayIn(t, "--rehearse", "--rule", "topic="+topic+" "+fault)
			app := newClient(t, pulsar.ClientOptions{URL: "pulsar://" + proxy.Addr, KeepAliveInterval: 3 * time.Second})
			publish(t, app.producer(t, pulsar.ProducerOptions{Topic: topic, DisableBatching: true}), 0, 20, 10)()
			c.direct.storedOnce(t, topic, 20)
			proxy.AwaitOutput(t, "a rule acted on a request")
		}
	}
	together(t, tests)
}

// testByteRate holds a client back for longer than its keep-alive would bear silence.
func (c *openCluster) testByteRate(t *testing.T) {
	const rate, seconds = 100 << 10, 10
	proxy, topic := c.onlyWayIn(t, "--rule", fmt.Sprint("bytes-per-second=", rate)), newTopic()
	app := newClient(t, pulsar.ClientOptions{URL: "pulsar://" + proxy.Addr, KeepAliveInterval: 3 * time.Second, Description: "keepalive=3s"})
	producer := app.producer(t, pulsar.ProducerOptions{Topic: topic, DisableBatching: true})
	start := time.Now()
	publish(t, producer, 0, 1, (seconds+1)*rate)()
	publish(t, producer, 1, 2, 10)()
	if took := time.Since(start); took < seconds*time.Second || strings.Contains(app.logged(), "Reconnect") {
		t.Errorf("want a pause of %d s on one connection; the messages took %v", seconds, took)
	}
}

func (c *openCluster) testAccessLog(t *testing.T) {
	path, topic := file(t, ""), c.topicOn(t, 1)
	app := newClient(t, pulsar.ClientOptions{URL: "pulsar://" + c.onlyWayIn(t, "--access-log", path).Addr})
	app.producer(t, pulsar.ProducerOptions{Topic: topic, Name: "billing"})
	harness.Eventually(t, "the producer's line", func() error {
		log, err := os.ReadFile(path)
		harness.Check(t, err)
		for line := range strings.Lines(string(log)) {
			if strings.Contains(line, `"PRODUCER"`) && strings.Contains(line, `"billing"`) && strings.Contains(line, topic) && strings.Contains(line, fmt.Sprint(":", c.port+1)) {
				return nil
			}
		}
		return fmt.Errorf("the log has:\n%s", log)
	})
}
