package security

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/test/harness"
)

// TestLoginsThatCannotBeReplayed gives Culvert no secret, on a cluster that has
// only SCRAM and Kerberos, and no delegation tokens.
func TestLoginsThatCannotBeReplayed(t *testing.T) {
	c := startStrictCluster(t)
	t.Run("ListenerThatAdmitsNobody", c.testNobody)
	t.Run("Franz", c.testFranz)
	t.Run("FranzShareGroup", c.testShareGroup)
	t.Run("Librdkafka", c.testLibrdkafka)
	t.Run("KcatByKerberos", c.testKcatByKerberos)
	t.Run("Java", c.testJava)
	t.Run("JavaAdmin", c.testJavaAdmin)
	if !testing.Short() {
		t.Run("Restarts", c.testRestarts)
	}
}

var (
	onlySCRAM  = listener{"SCRAM", "SASL_PLAINTEXT", 20}
	shortSCRAM = listener{"SHORT", "SASL_PLAINTEXT", 30}
	// On onePrincipal all brokers are kafka/localhost, and on ownPrincipals each has its name.
	onePrincipal  = listener{"ONE", "SASL_PLAINTEXT", 40}
	ownPrincipals = listener{"OWN", "SASL_PLAINTEXT", 50}
)

type strictCluster struct {
	*cluster
	kdc *kdc
}

func startStrictCluster(t *testing.T) strictCluster {
	c := strictCluster{&cluster{ca: harness.NewCA(t)}, startKDC(t)}
	properties := []string{"sasl.kerberos.service.name=kafka", "super.users=User:ANONYMOUS;User:culvert"}
	offer := func(l listener, module string, mechanisms ...string) {
		prefix := strings.ToLower("listener.name." + l.name + ".")
		properties = append(properties, prefix+"sasl.enabled.mechanisms="+strings.Join(mechanisms, ","))
		for _, mechanism := range mechanisms {
			key := prefix + strings.ToLower(mechanism) + "."
			properties = append(properties, key+"sasl.jaas.config="+module)
			if l != onlySCRAM {
				properties = append(properties, key+"connections.max.reauth.ms=3000")
			}
		}
	}
	offer(onlySCRAM, loginModules+"scram.ScramLoginModule required;", scram256, scram512)
	offer(shortSCRAM, loginModules+"scram.ScramLoginModule required;", scram256, scram512)
	offer(onePrincipal, c.kdc.module("kafka/localhost"), gssapi)
	offer(ownPrincipals, c.kdc.module("kafka/broker-@ID@."+domain), gssapi)
	c.start(t, []listener{onlySCRAM, shortSCRAM, onePrincipal, ownPrincipals},
		harness.KafkaOptions{Properties: properties, JVM: strings.Join(c.kdc.jvmFlags(), " ")})
	return c
}

// entrance is a Culvert, and how clients begin there.
type entrance struct {
	*harness.Culvert
	bootstrap string
	secured   bool
}

func (c strictCluster) atOneAddress(t *testing.T, l listener) entrance {
	p := c.proxy(t, l)
	return entrance{p, p.Addr, false}
}

// withPorts is reached as localhost, which is the name in the brokers' principal.
func (c strictCluster) withPorts(t *testing.T, l listener) entrance {
	first := harness.FreePorts(t, 6)
	bootstrap := fmt.Sprint("localhost:", first+5)
	args := append(c.reach(t, l), "--listen", harness.Loopback(first+5), "--advertise", bootstrap, "--port-per-broker", fmt.Sprintf("%d-%d", first, first+4))
	return entrance{harness.StartCulvertAt(t, harness.Loopback(first+5), args...), bootstrap, false}
}

func (c strictCluster) withNames(t *testing.T, l listener, bootstrap string) entrance {
	p := c.proxy(t, l, "--name-per-broker", "broker-{id}."+domain, "--tls-cert", c.ca.Issue(t, "proxy", domain, "*."+domain).BothFile)
	_, port, _ := net.SplitHostPort(p.Addr)
	return entrance{p, net.JoinHostPort(bootstrap, port), true}
}

func (c strictCluster) franzOptions(e entrance, mechanism string) []kgo.Opt {
	return []kgo.Opt{kgo.SASL(as(mechanism, "alice")), c.dialing(e)}
}

// dialing leads to loopback, whatever the name.
func (c strictCluster) dialing(e entrance) kgo.Opt {
	return kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		name, port, _ := net.SplitHostPort(address)
		if e.secured {
			return (&tls.Dialer{Config: &tls.Config{RootCAs: c.ca.Pool(), ServerName: name}}).DialContext(ctx, network, "127.0.0.1:"+port)
		}
		return new(net.Dialer).DialContext(ctx, network, "127.0.0.1:"+port)
	})
}

// javaConfig returns a file of properties.
func (c strictCluster) javaConfig(t *testing.T, e entrance, mechanism, user string, lines ...string) string {
	module := fmt.Sprintf("%sscram.ScramLoginModule required username=%q password=%q;", loginModules, user, password(user))
	if mechanism == gssapi {
		module = c.kdc.module(user)
	}
	lines = append(lines, "bootstrap.servers="+e.bootstrap, "security.protocol=SASL_PLAINTEXT", "sasl.kerberos.service.name=kafka",
		"sasl.mechanism="+mechanism, "sasl.jaas.config="+module)
	if e.secured {
		lines = append(lines, "security.protocol=SASL_SSL", "ssl.truststore.type=PEM", "ssl.truststore.location="+c.ca.CertFile)
	}
	return file(t, lines...)
}

func (c strictCluster) testNobody(t *testing.T) {
	wantReadiness := func(admin string, status int, text string) {
		t.Helper()
		harness.Eventually(t, "/readyz says "+text, func() error {
			response, err := http.Get("http://" + admin + "/readyz")
			if err != nil {
				return err
			}
			defer response.Body.Close()
			if body, _ := io.ReadAll(response.Body); response.StatusCode != status || !strings.Contains(string(body), text) {
				return fmt.Errorf("got %s: %s", response.Status, body)
			}
			return nil
		})
	}
	admin := harness.FreeAddr(t)
	c.proxy(t, onlySCRAM, "--admin", admin).AwaitOutput(t, "--port-per-broker, or use --scram-users")
	wantReadiness(admin, http.StatusServiceUnavailable, "--name-per-broker")

	admin = harness.FreeAddr(t)
	p := c.proxy(t, onlySCRAM, "--admin", admin, "--scram-delegation-tokens")
	wantReadiness(admin, http.StatusOK, "")
	_, err := login(harness.Context(t), harness.Dial(t, p.Addr, "security"), as(scram256, "alice"))
	wantError(t, "a login without tokens", err, kerr.SaslAuthenticationFailed)
	wantReadiness(admin, http.StatusServiceUnavailable, "issues no tokens")

	alice := []string{"--sasl-mechanism", scram256, "--sasl-username", "alice", "--sasl-password", password("alice")}
	settings := c.reaching(onlySCRAM).with(keys{"broker-tls-ca": ""})
	for _, test := range []struct {
		more    keys
		healthy bool
		text    string
	}{
		{nil, false, "--port-per-broker, or use --scram-users"},
		{keys{"scram-delegation-tokens": "true"}, false, "delegation.token.secret.key"},
		{keys{"port-per-broker": "9100-9109"}, true, "3 of 3"},
	} {
		if report, err := doctor(t, settings.with(test.more), alice...); (err == nil) != test.healthy || !strings.Contains(report, test.text) {
			t.Errorf("with %v, doctor ended with %v, want %q in:\n%s", test.more, err, test.text, report)
		}
	}
}

func (c strictCluster) testFranz(t *testing.T) {
	for name, e := range map[string]entrance{
		"ports": c.withPorts(t, onlySCRAM), "names": c.withNames(t, onlySCRAM, domain), "one address": c.atOneAddress(t, onlySCRAM),
	} {
		t.Run(name, func(t *testing.T) {
			c.roundTrip(t, e.bootstrap, "alice", c.franzOptions(e, scram512)...)
			wrong := harness.Client(t, e.bootstrap, c.dialing(e), kgo.SASL(with(scram256, "alice", "wrong-secret")))
			wantError(t, "a wrong password", wrong.Ping(harness.Context(t)), kerr.SaslAuthenticationFailed)
		})
	}
}

func (c strictCluster) testShareGroup(t *testing.T) {
	ctx, topic, e := harness.Context(t), c.topic(t, "alice"), c.withPorts(t, onlySCRAM)
	fromStart := &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: topic,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "share.auto.offset.reset", Value: new("earliest")}},
	}}}
	_, err := fromStart.RequestWith(ctx, harness.Client(t, c.Direct()))
	harness.Check(t, err)
	c.catchUp(t)

	client := harness.Client(t, e.bootstrap, append(c.franzOptions(e, scram256), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ConsumeTopics(topic), kgo.ShareGroup(topic), kgo.FetchMaxWait(100*time.Millisecond),
		kgo.ShareAckCallback(func(_ *kgo.Client, results kgo.ShareAckResults) {
			if err := results.Error(); err != nil {
				t.Errorf("an acknowledgement failed: %v", err)
			}
		}))...)
	defer client.Close()
	for p := range int32(3) {
		harness.Check(t, client.ProduceSync(ctx, &kgo.Record{Topic: topic, Partition: p}).FirstErr())
	}
	for read := 0; read < 3; {
		fetches := client.PollFetches(ctx)
		harness.Check(t, fetches.Err())
		for _, record := range fetches.Records() {
			record.Ack(kgo.AckAccept)
			read++
		}
	}
	harness.Check(t, client.FlushAcks(ctx))
}

func (c strictCluster) testLibrdkafka(t *testing.T) {
	python := harness.Python(t, harness.Path("test", "clients", "python", "requirements.txt"))
	errors := harness.Run(t, exec.Command(python, harness.Path("test", "security", "python", "round_trip.py"), c.topic(t, "alice"),
		"bootstrap.servers="+c.withPorts(t, shortSCRAM).bootstrap, "broker.address.family=v4", "security.protocol=SASL_PLAINTEXT",
		"sasl.mechanism="+scram512, "sasl.username=alice", "sasl.password="+password("alice")))
	if errors != "" {
		t.Errorf("the application was told of errors:\n%s", errors)
	}
}

func (c strictCluster) testKcatByKerberos(t *testing.T) {
	harness.Run(t, exec.Command("kinit", "-k", "-t", c.kdc.keytab, "alice"))
	c.kcatRoundTrip(t, c.withPorts(t, onePrincipal).bootstrap, "alice", "broker.address.family=v4",
		"security.protocol=SASL_PLAINTEXT", "sasl.mechanism="+gssapi, "sasl.kerberos.min.time.before.relogin=0")
}

// testJava has the brokers end each session after three seconds. No client may
// see an error or a close. Java names its broker only after its login, which is
// too late for the one address.
func (c strictCluster) testJava(t *testing.T) {
	args := append(c.kdc.jvmFlags(), "Sessions", "8000")
	for _, client := range []struct {
		entrance
		mechanism string
	}{
		{c.withPorts(t, shortSCRAM), scram256},
		{c.withNames(t, shortSCRAM, domain), scram512},
		{c.withPorts(t, onePrincipal), gssapi},
		{c.withNames(t, ownPrincipals, brokerName(2)), gssapi},
	} {
		args = append(args, c.javaConfig(t, client.entrance, client.mechanism, "alice", "group.id="+c.topic(t, "alice")))
	}
	classes := harness.CompileJava(t, harness.KafkaJars(t, c.Version), harness.Path("test", "security", "java"))
	jvm := harness.Start(t, harness.Java(classes, args...))
	if status := jvm.Wait(t); status != 0 {
		t.Error("a Java client noticed something")
	}
	t.Log(jvm.Output())
}

// testJavaAdmin asks each broker for its log directories. Java's Admin does not
// name its broker, so only the address tells.
func (c strictCluster) testJavaAdmin(t *testing.T) {
	ctx, topic := harness.Context(t), harness.Name(t)
	_, err := c.Admin(t).CreateTopic(ctx, 3, 1, map[string]*string{"min.insync.replicas": new("1")}, topic)
	harness.Check(t, err)
	c.catchUp(t)
	describe := func(bootstrap string, flags ...string) string {
		var report struct{ Brokers []json.RawMessage }
		output := c.Tool(t, "log-dirs", append(flags, "--describe", "--topic-list", topic, "--bootstrap-server", bootstrap)...)
		_, object, _ := strings.Cut(output, "{") // Two lines of prose come first.
		harness.Check(t, json.Unmarshal([]byte("{"+object), &report))
		return fmt.Sprintf("%s", slices.SortedFunc(slices.Values(report.Brokers), slices.Compare))
	}
	e := c.withNames(t, onlySCRAM, domain)
	got, want := describe(e.bootstrap, "--command-config", c.javaConfig(t, e, scram256, "culvert")), describe(c.Direct())
	if got != want || strings.Count(got, topic+"-") != 3 {
		t.Errorf("through Culvert:\n%s\ndirectly:\n%s", got, want)
	}
}

// testRestarts kills Culvert, which then knows no broker, and a broker, under a producer.
func (c strictCluster) testRestarts(t *testing.T) {
	e, topic := c.withPorts(t, onlySCRAM), c.topic(t, "alice")
	client := harness.Client(t, e.bootstrap, append(c.franzOptions(e, scram256), kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	var want []string
	for _, upset := range []func(){func() {}, func() { e.Restart(t) }, func() { c.Kill(t, 2) }, func() { c.Start(t, 2) }, func() { e.Restart(t) }} {
		upset()
		for p := range int32(3) {
			want = append(want, strconv.Itoa(len(want)))
			harness.Check(t, client.ProduceSync(harness.Context(t), &kgo.Record{Topic: topic, Partition: p, Value: []byte(want[len(want)-1])}).FirstErr())
		}
	}
	var got []string
	for _, record := range c.Stored(t, topic) {
		got = append(got, string(record.Value))
	}
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		t.Errorf("stored %v, want %v", got, want)
	}
	t.Log(e.Output())
}
