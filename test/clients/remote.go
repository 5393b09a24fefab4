package clients

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"testing"

	"culvert/test/harness"
)

func source(elem ...string) string {
	return harness.Path(append([]string{"test", "clients"}, elem...)...)
}

func jars(t testing.TB, version string) string {
	t.Helper()
	return harness.KafkaJars(t, version) + string(os.PathListSeparator) + harness.MavenJars(t, source("java", "pom.xml"))
}

// JavaCommand prepares a main class of the java directory, with the clients of Kafka 4.
func JavaCommand(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	return javaCommand(t, harness.Kafka4, args...)
}

// javaCommand runs with the jars of any release what was compiled with those of Kafka 4.
func javaCommand(t testing.TB, version string, args ...string) *exec.Cmd {
	t.Helper()
	classes := filepath.SplitList(harness.CompileJava(t, jars(t, harness.Kafka4), source("java")))[0]
	return harness.Java(classes+string(os.PathListSeparator)+jars(t, version), args...)
}

// ConnectWorker prepares a distributed Connect worker with the file connectors.
// It is that of Kafka 3, and so tests that release's clients as well.
func ConnectWorker(t testing.TB, properties string) *exec.Cmd {
	t.Helper()
	return harness.Java(jars(t, harness.Kafka3), "org.apache.kafka.connect.cli.ConnectDistributed", properties)
}

// Java is Apache Kafka's own client.
func Java(t testing.TB, bootstrap string) Client {
	t.Helper()
	return startRemote(t, JavaCommand(t, "Driver"), bootstrap)
}

func pythonCommand(t testing.TB, requirements, script string, args ...string) *exec.Cmd {
	t.Helper()
	python := harness.Python(t, source("python", requirements))
	return exec.Command(python, append([]string{"-B", source("python", script)}, args...)...)
}

// PythonCommand prepares a script of the python directory.
func PythonCommand(t testing.TB, script string, args ...string) *exec.Cmd {
	t.Helper()
	return pythonCommand(t, "requirements.txt", script, args...)
}

// Python returns the constructor for a driver in the python directory.
func Python(script string) func(testing.TB, string) Client {
	return func(t testing.TB, bootstrap string) Client {
		t.Helper()
		return startRemote(t, PythonCommand(t, script), bootstrap)
	}
}

// OldLibrdkafka is librdkafka 2.8, in confluent-kafka of the same release.
func OldLibrdkafka(t testing.TB, bootstrap string) Client {
	t.Helper()
	return startRemote(t, pythonCommand(t, "requirements-librdkafka-2.8.txt", "confluent_driver.py"), bootstrap)
}

func nodeCommand(t testing.TB, script string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command("node", source("node", script))
	cmd.Env = append(os.Environ(), "NODE_PATH="+harness.NodeModules(t, source("node", "package.json")))
	return cmd
}

// KafkaJS is the Node.js client.
func KafkaJS(t testing.TB, bootstrap string) Client {
	t.Helper()
	return startRemote(t, nodeCommand(t, "driver.js"), bootstrap)
}

// remote is a driver in another process, which takes the arguments PORT and
// BOOTSTRAP. A call is POST /METHOD with a JSON object, and its answer is JSON
// with status 200, or an error's text with status 500.
type remote struct {
	addr      string
	consumers atomic.Int64
}

type object = map[string]any

func startRemote(t testing.TB, cmd *exec.Cmd, bootstrap string) *remote {
	t.Helper()
	r := &remote{addr: harness.FreeAddr(t)}
	_, port, _ := net.SplitHostPort(r.addr)
	cmd.Args = append(cmd.Args, port, bootstrap)
	harness.Start(t, cmd).AwaitListening(t, r.addr)
	return r
}

func call[T any](ctx context.Context, r *remote, method string, args any) (T, error) {
	var result T
	body, err := json.Marshal(args)
	if err != nil {
		return result, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+r.addr+"/"+method, bytes.NewReader(body))
	if err != nil {
		return result, err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return result, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(response.Body)
		return result, fmt.Errorf("%s: %s", method, text)
	}
	err = json.NewDecoder(response.Body).Decode(&result)
	return result, err
}

func (r *remote) do(ctx context.Context, method string, args any) error {
	_, err := call[any](ctx, r, method, args)
	return err
}

func (r *remote) Produce(ctx context.Context, p Production) error { return r.do(ctx, "produce", p) }

func (r *remote) Brokers(ctx context.Context) ([]string, error) {
	return call[[]string](ctx, r, "brokers", object{})
}

func (r *remote) CreateTopic(ctx context.Context, topic string, partitions int32) error {
	return r.do(ctx, "create", object{"topic": topic, "partitions": partitions})
}

func (r *remote) DeleteTopic(ctx context.Context, topic string) error {
	return r.do(ctx, "delete", object{"topic": topic})
}

func (r *remote) TopicConfig(ctx context.Context, topic, key string) (string, error) {
	return call[string](ctx, r, "config", object{"topic": topic, "key": key})
}

func (r *remote) Groups(ctx context.Context) ([]string, error) {
	return call[[]string](ctx, r, "groups", object{})
}

func (r *remote) Consume(ctx context.Context, s Subscription) (Consumer, error) {
	c := &remoteConsumer{r, r.consumers.Add(1)}
	return c, r.do(ctx, "consume", struct {
		Subscription
		Consumer int64 `json:"consumer"`
	}{s, c.id})
}

type remoteConsumer struct {
	driver *remote
	id     int64
}

func (c *remoteConsumer) Poll(ctx context.Context) ([]Record, error) {
	return call[[]Record](ctx, c.driver, "poll", object{"consumer": c.id})
}

func (c *remoteConsumer) Commit(ctx context.Context) error {
	return c.driver.do(ctx, "commit", object{"consumer": c.id})
}

func (c *remoteConsumer) SeekTo(ctx context.Context, partition int32, offset int64) error {
	return c.driver.do(ctx, "seek", object{"consumer": c.id, "partition": partition, "offset": offset})
}

func (c *remoteConsumer) SetPaused(ctx context.Context, partition int32, paused bool) error {
	return c.driver.do(ctx, "pause", object{"consumer": c.id, "partition": partition, "paused": paused})
}

func (c *remoteConsumer) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), harness.Patience)
	defer cancel()
	return c.driver.do(ctx, "close", object{"consumer": c.id})
}
