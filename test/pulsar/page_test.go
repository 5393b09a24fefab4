package pulsar_test

import (
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"culvert/internal/pulsar/pulsartest"
	"culvert/internal/pulsar/wire"
	"culvert/test/browser"
	"culvert/test/harness"
)

// watched is a Culvert in front of brokers that want tokens, with its status page open.
type watched struct {
	*securedCluster
	*browser.Tab
	proxy *harness.Culvert
}

func TestStatusPage(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes minutes")
	}
	c := &securedCluster{cluster: newCluster(t), secret: []byte(rand.Text() + rand.Text())}
	c.token = c.tokenOf(t, "admin")
	c.start(t, "0:advertisedListeners=inside:pulsar://"+c.broker(0), "1:advertisedListeners=inside:pulsar://"+c.broker(1),
		"authenticationEnabled=true", "authenticationProviders=org.apache.pulsar.broker.authentication.AuthenticationProviderToken",
		"brokerClientAuthenticationPlugin=org.apache.pulsar.client.impl.auth.AuthenticationToken", "transactionCoordinatorEnabled=false",
		"brokerClientAuthenticationParameters=token:"+c.token, "tokenSecretKey=file://"+file(t, string(c.secret)))
	topics := []string{c.topicOn(t, 0), c.topicOn(t, 1), c.topicOn(t, 1)}
	watch := func(t *testing.T, flags ...string) *watched {
		admin := harness.FreeAddr(t)
		proxy := startCulvert(t, append([]string{"pulsar", "--admin", admin, "--brokers", "pulsar://" + c.broker(0)}, flags...)...)
		return &watched{c, browser.Open(t, "http://"+admin), proxy}
	}
	t.Run("refusals", func(t *testing.T) { watch(t).testRefusals(t) })
	t.Run("failing sends", func(t *testing.T) { watch(t).testFailingSends(t) })
	t.Run("lost receipt", func(t *testing.T) {
		watch(t, "--rehearse", "--rule", "lose-answer times=1").testLostReceipt(t)
	})
	t.Run("freeze and death", func(t *testing.T) { watch(t, "--role-claim", "sub").testFreezeAndDeath(t, topics) })
}

func (w *watched) app(t *testing.T) *client {
	return newClient(t, pulsar.ClientOptions{URL: "pulsar://" + w.proxy.Addr, Authentication: pulsar.NewAuthenticationToken(w.tokenOf(t, "alice"))})
}

// keepSending sends five messages a second, whatever becomes of them.
func (c *client) keepSending(t *testing.T, name, topic string) {
	producer, err := c.CreateProducer(pulsar.ProducerOptions{Name: name, Topic: topic, SendTimeout: 2 * time.Second, DisableBlockIfQueueFull: true})
	harness.Check(t, err)
	var sending sync.WaitGroup
	t.Cleanup(sending.Wait)
	sending.Go(func() {
		for ticks := time.Tick(200 * time.Millisecond); t.Context().Err() == nil; <-ticks {
			producer.SendAsync(t.Context(), &pulsar.ProducerMessage{Payload: []byte("x")}, func(pulsar.MessageID, *pulsar.ProducerMessage, error) {})
		}
	})
}

func (w *watched) testRefusals(t *testing.T) {
	expired, err := w.sign("alice", -time.Hour)
	harness.Check(t, err)
	var hosts []string
	for i, token := range []string{expired, expired, "nonsense", w.token + "x"} {
		host := net.IPv4(127, 0, 0, byte(11+i))
		conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: host}}).DialContext(harness.Context(t), "tcp", w.proxy.Addr)
		harness.Check(t, err)
		if _, err := pulsartest.Call(conn, wire.NewConnect("stranger", "token", token)); err == nil {
			t.Errorf("%v got in", host)
		}
		harness.Check(t, conn.Close())
		hosts = append(hosts, host.String())
	}
	w.Shows("#verdict", append(hosts, "Refused logins")...)
	w.Shows(".faults", hosts...)
	w.Await(`document.querySelectorAll(".faults li").length === 4`)
	w.Shows(".hint", "--role-claim sub")
	w.Screenshot("pulsar-refusals")
}

func (w *watched) testFailingSends(t *testing.T) {
	topic := newTopic()
	w.app(t).keepSending(t, "doomed", topic)
	w.Rows("doomed: Fine")
	w.admin(t, http.MethodPost, "persistent/public/default/"+topic+"/terminate", "")
	w.Shows(".verdict", "TopicTerminatedError", topic, "doomed")
	w.Rows("doomed: Gets errors")
	// The library fails all later sends itself, so Culvert sees no more errors.
	w.Shows(".earlier", "TopicTerminatedError", topic, "doomed")
	w.Rows("doomed: Had errors")
	w.Screenshot("pulsar-failing-sends")
}

func (w *watched) testLostReceipt(t *testing.T) {
	app, topic := w.app(t), newTopic()
	consumer := app.consumer(t, pulsar.ConsumerOptions{Topic: topic, Name: "reader"})
	publish(t, app.producer(t, pulsar.ProducerOptions{Topic: topic, Name: "writer"}), 0, 1, 10)()
	w.Shows(".rehearsal", "lose-answer times=1", "over", "1 request hit")
	// The consumer shares the connection that was closed, so only its ids tell a second copy from a redelivery.
	for ids := map[string]bool{}; len(ids) < 2; {
		message, err := consumer.Receive(harness.Context(t))
		harness.Check(t, err)
		ids[message.ID().String()] = true
	}
}

func (w *watched) testFreezeAndDeath(t *testing.T, topics []string) {
	app := w.app(t)
	for i, name := range []string{"calm", "orders", "payments"} {
		app.keepSending(t, name, topics[i])
	}
	app.consumer(t, pulsar.ConsumerOptions{Topic: topics[1], Name: "audit"})
	w.Rows("audit, orders, payments: Fine", "calm: Fine")
	w.Shows(".clients", "alice", "audit reads", " as s", w.broker(0), w.broker(1))
	w.Press("#search", "payments")
	w.Shows("#found", "1 found", "audit, orders, payments")
	w.Visit(browser.Evaluate[string](w.Tab, "location.origin"))

	blamesBrokerOne := func() {
		t.Helper()
		w.Shows(".verdict", "1 client affected", fmt.Sprintf("Broker %s is not answering", w.broker(1)), topics[1], topics[2])
		w.ShowsOnly(".verdict .clients-named .chip", "audit", "orders", "payments")
		w.Rows("audit, orders, payments: Affected", "calm: Fine")
	}
	// That is less than any keep-alive takes to notice.
	w.freeze(t, 1, 25*time.Second)
	blamesBrokerOne()
	w.Screenshot("pulsar-freeze")
	w.Shows(".verdict", "All is well")

	harness.Run(t, exec.Command(script, "down", w.dir, "broker1"))
	blamesBrokerOne()
	w.Await(`/For [2-9]\d\ss/.test(document.querySelector(".verdict").innerText)`)
	blamesBrokerOne()
	w.Screenshot("pulsar-death")
}
