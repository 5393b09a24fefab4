package pulsar_test

import (
	"fmt"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"culvert/test/harness"
)

// pause is longer than any probe, and shorter than a keep-alive interval.
const pause = 11 * time.Second

// testPauses holds back clients that live, and kills some that are held back.
// Each test runs without Culvert too, on the broker that has the usual settings.
func (c *openCluster) testPauses(t *testing.T) {
	compared := func(test func(*testing.T, string)) func(*testing.T) {
		return func(t *testing.T) { c.compared(t, test) }
	}
	tests := map[string]func(*testing.T){
		"killed under back-pressure":  compared(c.testKilledUnderBackPressure),
		"standby under back-pressure": compared(c.testStandbyUnderBackPressure),
	}
	for language := range puppets {
		if language == "java" && testing.Short() {
			continue
		}
		tests[language+" producer"] = compared(func(t *testing.T, url string) { c.testPausedProducer(t, language, url) })
		tests[language+" consumer"] = compared(func(t *testing.T, url string) { c.testPausedConsumer(t, language, url) })
	}
	together(t, tests)
}

// queueStandby starts a standby, and returns once it has waited at the broker for a pause.
func (c *openCluster) queueStandby(t *testing.T, language, url, topic string) *puppet {
	t.Helper()
	standby := startPuppet(t, language, url, topic, "standby")
	standby.Await(t, "its place in the queue", func() error {
		if stats := c.stats(t, topic); stats.WaitingPublishers != 1 {
			return fmt.Errorf("the topic has %+v", stats)
		}
		return nil
	})
	time.Sleep(pause)
	if standby.count("ready") > 0 {
		t.Error("the standby has taken over from a live owner")
	}
	return standby
}

func (c *openCluster) testPausedProducer(t *testing.T, language, url string) {
	topic := c.topicOn(t, 1)
	owner := startPuppet(t, language, url, topic, "exclusive")
	owner.send(t)
	owner.Signal(t, syscall.SIGSTOP)
	standby := c.queueStandby(t, language, url, topic)
	owner.Signal(t, syscall.SIGCONT)
	owner.send(t)
	owner.Kill()
	standby.send(t)
}

func (c *openCluster) testPausedConsumer(t *testing.T, language, url string) {
	const messages = 20
	topic := c.topicOn(t, 1)
	first := startPuppet(t, language, url, topic, "consumer")
	first.await(t, "ready", 1)
	publish(t, c.direct.producer(t, pulsar.ProducerOptions{Topic: topic}), 0, messages, 10)()
	first.await(t, "received", messages)
	first.Signal(t, syscall.SIGSTOP)
	twin := startPuppet(t, language, url, topic, "consumer")
	twin.await(t, "ready", 1)
	time.Sleep(pause)
	if n := twin.count("received"); n > 0 {
		t.Errorf("the twin got %d of the paused consumer's messages", n)
	}
	first.Kill()
	twin.await(t, "received", messages)
}

// flood starts a producer that has far more to send than its topic's 50 KB a second.
func (c *openCluster) flood(t *testing.T, url, part string) (owner *puppet, topic string) {
	t.Helper()
	topic = c.topicOn(t, 1)
	path := "persistent/public/default/" + topic
	c.admin(t, http.MethodPut, path, "")
	c.admin(t, http.MethodPost, path+"/publishRate", `{"publishThrottlingRateInMsg": -1, "publishThrottlingRateInByte": 50000}`)
	harness.Eventually(t, "the rate limit", func() error {
		if len(c.admin(t, http.MethodGet, path+"/publishRate", "")) == 0 {
			return fmt.Errorf("%s has none", topic)
		}
		return nil
	})
	owner = startPuppet(t, "go", url, topic, part, "flood")
	owner.await(t, "sent", 10)
	return owner, topic
}

// kill ends a flooding producer, and fails unless its successor is admitted
// sooner than the backlog would take to drain.
func kill(t *testing.T, owner *puppet, admitted func()) {
	t.Helper()
	owner.Kill()
	killed := time.Now()
	admitted()
	t.Logf("%s: admitted %.1f s after the kill, with %d messages sent", t.Name(), time.Since(killed).Seconds(), owner.count("sent"))
	if owner.count("sent") > 1000 || time.Since(killed) > pause {
		t.Error("want a producer that was held back, and a prompt successor")
	}
}

func (c *openCluster) testKilledUnderBackPressure(t *testing.T, url string) {
	owner, topic := c.flood(t, url, "named")
	restarted := newClient(t, pulsar.ClientOptions{URL: url})
	kill(t, owner, func() {
		harness.Eventually(t, "the producer's name", func() error {
			_, err := restarted.CreateProducer(pulsar.ProducerOptions{Topic: topic, Name: "p"})
			return err
		})
	})
}

func (c *openCluster) testStandbyUnderBackPressure(t *testing.T, url string) {
	owner, topic := c.flood(t, url, "exclusive")
	standby := c.queueStandby(t, "go", url, topic)
	kill(t, owner, func() { standby.await(t, "ready", 1) })
}

// testPausedBroker creates producers with the Go client's own timeouts while their broker stands still.
func (c *openCluster) testPausedBroker(t *testing.T) {
	// With directSeed standing still, all ask broker 0, so they have to name the same listener.
	topic, proxy := c.topicOn(t, 1), c.onlyWayIn(t, "--broker-listener", "inside")
	c.freeze(t, 1, 16*time.Second)
	tests := map[string]func(*testing.T){}
	for name, url := range map[string]string{"direct": "pulsar://" + c.broker(0), "culvert": "pulsar://" + proxy.Addr, "http": "http://" + proxy.Addr} {
		tests[name] = func(t *testing.T) {
			newStockClient(t, pulsar.ClientOptions{URL: url}).producer(t, pulsar.ProducerOptions{Topic: topic})
		}
	}
	if testing.Short() {
		delete(tests, "direct")
	}
	together(t, tests)
}
