package pulsar_test

import (
	"crypto/rand"
	"fmt"
	"net"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
	"golang.org/x/net/websocket"

	"culvert/internal/pulsar/pulsartest"
	"culvert/internal/pulsar/wire"
	"culvert/test/harness"
)

func (c *openCluster) testWeb(t *testing.T) {
	proxy := c.onlyWayIn(t)
	together(t, map[string]func(*testing.T){
		"curl":       func(t *testing.T) { c.testCurl(t, proxy) },
		"java admin": func(t *testing.T) { c.testJavaAdmin(t, proxy) },
		"websocket":  func(t *testing.T) { c.testWebSocket(t, proxy) },
		"redirect beyond the list": func(t *testing.T) {
			proxy := c.onlyWayIn(t, "--allow-brokers", c.hidden(0))
			for broker, want := range []string{"200", "502"} {
				if got := curl(t, "http://"+proxy.Addr+"/admin/v2/persistent/public/default/"+c.filled(t, broker)+"/stats"); got.status != want {
					t.Errorf("a topic on broker %d gave %v", broker, got)
				}
			}
		},
		"client's address": func(t *testing.T) {
			for flag, shown := range map[string]bool{"--broker-proxy-protocol": true, "--broker-proxy-protocol=false": false} {
				conn, err := new(net.Dialer).DialContext(harness.Context(t), "tcp", c.onlyWayIn(t, flag).Addr)
				harness.Check(t, err)
				if got := c.addressInStats(t, conn, wire.NewConnect("test", "", "")); (got == conn.LocalAddr().String()) != shown {
					t.Errorf("with %s, the client %v shows as %s", flag, conn.LocalAddr(), got)
				}
			}
		},
	})
}

// filled returns a new topic on the given broker that holds one message, and keeps it.
func (c *openCluster) filled(t *testing.T, broker int) string {
	t.Helper()
	topic := c.topicOn(t, broker)
	c.direct.consumer(t, pulsar.ConsumerOptions{Topic: topic}).Close()
	producer := c.direct.producer(t, pulsar.ProducerOptions{Topic: topic, DisableBatching: true})
	defer producer.Close()
	_, err := producer.Send(harness.Context(t), &pulsar.ProducerMessage{Key: "0", Payload: []byte{0}, Properties: map[string]string{"myKey": "mine"}})
	harness.Check(t, err)
	return topic
}

// addressInStats opens a producer on a bare connection, and returns the address that its broker shows for it.
func (c *cluster) addressInStats(t *testing.T, conn net.Conn, hello wire.Command) string {
	t.Helper()
	defer conn.Close()
	topic := newTopic()
	producer := wire.Command{Type: wire.Producer, Body: wire.Message{}.WithText(wire.ProducerTopic, topic).WithUint(wire.ProducerID, 1)}
	for _, request := range []wire.Command{hello, producer.WithID(1)} {
		_, err := pulsartest.Call(conn, request)
		harness.Check(t, err)
	}
	return strings.TrimPrefix(c.stats(t, topic).Publishers[0].Address, "/")
}

type answer struct{ status, redirects, body string }

// curl follows no redirect unless it is told to.
func curl(t *testing.T, args ...string) answer {
	t.Helper()
	cmd := exec.Command("curl", append([]string{"--silent", "--show-error", "--noproxy", "*", "--write-out", "\n%{http_code} %{num_redirects}"}, args...)...)
	output := harness.Run(t, cmd)
	end := strings.LastIndex(output, "\n")
	status, redirects, _ := strings.Cut(output[end+1:], " ")
	return answer{status, redirects, output[:end]}
}

// asInsider holds the flags with which curl follows the brokers' redirects.
var asInsider = []string{"--location-trusted", "--connect-to", hiddenHost + "::127.0.0.1:"}

// testCurl asks broker 0 about topics of broker 1, and compares the answers.
func (c *openCluster) testCurl(t *testing.T, proxy *harness.Culvert) {
	const topics = "/admin/v2/persistent/public/default/"
	json := func(method, body string) []string {
		return []string{"--request", method, "--header", "Content-Type: application/json", "--data-binary", body}
	}
	mark := rand.Text()
	// The broker reads all of this before it redirects, and Culvert has to keep it in a file.
	large := fmt.Sprintf(`{%s "ledgerId": -1, "entryId": -1, "properties": {"mark": %q}}`, strings.Repeat(" ", 8<<20), mark)
	for name, request := range map[string]struct {
		path, status, redirects string
		flags                   []string
	}{
		"status":     {"/status.html", "200", "0", nil},
		"list":       {"/admin/v2/clusters", "200", "0", nil},
		"missing":    {"/admin/v2/tenants/nobody", "404", "0", nil},
		"redirected": {topics + "TOPIC/subscriptions", "200", "1", nil},
		"with body":  {topics + "TOPIC/subscription/new", "204", "1", json("PUT", `{"ledgerId": -1, "entryId": -1}`)},
		"large body": {topics + "TOPIC/subscription/new", "204", "1", json("PUT", "@"+file(t, large))},
	} {
		ask := func(address string, flags ...string) (answer, string) {
			topic := c.filled(t, 1)
			return curl(t, slices.Concat(request.flags, flags, []string{"http://" + address + strings.Replace(request.path, "TOPIC", topic, 1)})...), topic
		}
		direct, _ := ask(c.hidden(httpPorts), asInsider...)
		got, topic := ask(proxy.Addr)
		if direct.status != request.status || direct.redirects != request.redirects || got.status != direct.status || got.body != direct.body {
			t.Errorf("%s: got %v, and directly %v", name, got, direct)
		}
		if name == "large body" && !strings.Contains(string(c.admin(t, "GET", "persistent/public/default/"+topic+"/subscription/new/properties", "")), mark) {
			t.Error("the end of the large body did not reach the topic's broker")
		}
	}

	found := curl(t, "--include", "http://"+proxy.Addr+"/lookup/v2/topic/persistent/public/default/"+c.topicOn(t, 1))
	if !strings.Contains(found.body, "pulsar://"+proxy.Addr) || strings.Contains(found.body, hiddenHost) || strings.Contains(found.body, c.broker(1)) {
		t.Errorf("a lookup gave %v", found)
	}
}

func (c *openCluster) testJavaAdmin(t *testing.T, proxy *harness.Culvert) {
	classPath := harness.CompileJava(t, strings.TrimSpace(harness.Run(t, exec.Command(script, "fetch")))+"/*", testdata("admin"))
	const perTopic = "> backlog 1\n> key 0, property mine\n> second time 409\n"
	const want = "> partitions 4\n> brokers 2\n> first difference -1\n" + perTopic + perTopic
	see := func(t *testing.T, address string, flags ...string) {
		output := harness.Run(t, harness.Java(classPath, append(flags, "Admin", "http://"+address, newTopic(), t.TempDir(), c.filled(t, 0), c.filled(t, 1))...))
		if got := strings.Join(regexp.MustCompile(`(?m)^> .*\n`).FindAllString(output, -1), ""); got != want {
			t.Errorf("the admin client saw:\n%s", got)
		}
	}
	t.Run("culvert", func(t *testing.T) { see(t, proxy.Addr) })
	if !testing.Short() {
		t.Run("direct", func(t *testing.T) { see(t, c.hidden(httpPorts), "-Djdk.net.hosts.file="+c.dir+"/hosts") })
	}
}

func (c *openCluster) testWebSocket(t *testing.T, proxy *harness.Culvert) {
	topic := c.topicOn(t, 1)
	open := func(path string) *websocket.Conn {
		conn, err := websocket.Dial("ws://"+proxy.Addr+"/ws/v2/"+path, "", "http://"+proxy.Addr)
		harness.Check(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		deadline, _ := harness.Context(t).Deadline()
		harness.Check(t, conn.SetDeadline(deadline))
		return conn
	}
	consumer, producer := open("consumer/persistent/public/default/"+topic+"/s"), open("producer/persistent/public/default/"+topic)
	var receipt, message struct {
		Result  string
		Payload []byte
	}
	harness.Check(t, websocket.JSON.Send(producer, map[string][]byte{"payload": []byte("hello")}))
	harness.Check(t, websocket.JSON.Receive(producer, &receipt))
	harness.Check(t, websocket.JSON.Receive(consumer, &message))
	if receipt.Result != "ok" || string(message.Payload) != "hello" {
		t.Errorf("got the receipt %q and the message %q", receipt.Result, message.Payload)
	}
}
