package security

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/test/harness"
)

// issuer starts a stand-in for an OAuth server and returns its token endpoint.
func issuer(t *testing.T, lifetime time.Duration) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, secret, _ := r.BasicAuth()
		if secret != password(id) || r.FormValue("grant_type") != "client_credentials" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"access_token":%q,"expires_in":%d}`, accessToken(id, lifetime), lifetime/time.Second)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func ownLogin(t *testing.T, mechanism string) []string {
	flags := []string{"--sasl-mechanism", mechanism, "--sasl-username", "culvert", "--sasl-password", "file:" + file(t, password("culvert"))}
	if mechanism == oauthBearer {
		flags = append(flags, "--sasl-token-url", issuer(t, 20*time.Second))
	}
	return flags
}

func testOwnLogin(t *testing.T, c *cluster) {
	for _, mechanism := range mechanisms {
		t.Run(mechanism, func(t *testing.T) {
			p := c.proxy(t, saslTLS, c.trusting(ownLogin(t, mechanism)...)...)
			c.roundTrip(t, p.Addr, "culvert")
			if mechanism == scram512 {
				c.kcatRoundTrip(t, p.Addr, "culvert")
				c.roundTrip(t, p.Addr, "alice", kgo.SASL(as(plain, "alice")))
			}
		})
	}
	p := c.proxy(t, saslTLS, c.trusting("--sasl-mechanism", plain, "--sasl-username", "culvert", "--sasl-password", "wrong-secret")...)
	wantClosed(t, harness.Dial(t, p.Addr, "plain"), "culvert")
	p.AwaitOutput(t, "Invalid username or password")
}

func testClientConfig(t *testing.T, c *cluster) {
	identity := c.ca.Issue(t, "culvert")
	java := []string{"ssl.truststore.type=PEM", "ssl.truststore.location=" + c.ca.CertFile}
	for name, config := range map[string]struct {
		listener listener
		lines    []string
	}{
		"Java SCRAM": {saslTLS, append([]string{
			"security.protocol=SASL_SSL", "sasl.mechanism=SCRAM-SHA-512",
			"sasl.jaas.config=" + loginModules + `scram.ScramLoginModule required \`, `  username="culvert" password="culvert-secret";`,
		}, java...)},
		"Java OAuth": {saslTLS, append([]string{
			"security.protocol=SASL_SSL", "sasl.mechanism=OAUTHBEARER", "sasl.oauthbearer.token.endpoint.url=" + issuer(t, time.Hour),
			"sasl.jaas.config=" + loginModules + `oauthbearer.OAuthBearerLoginModule required clientId="culvert" clientSecret="culvert-secret";`,
		}, java...)},
		"Java certificate": {mutualTLS, append([]string{
			"security.protocol=SSL", "ssl.keystore.type=PEM", "ssl.keystore.location=" + identity.BothFile,
		}, java...)},
		"kcat PLAIN": {saslTLS, []string{
			"security.protocol=sasl_ssl", "ssl.ca.location=" + c.ca.CertFile, "sasl.mechanisms=PLAIN", "sasl.username=culvert", "sasl.password=culvert-secret",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			c.roundTrip(t, c.proxy(t, config.listener, "--client-config", file(t, config.lines...)).Addr, "culvert")
		})
	}
}

// testReadOnly lends out an identity that the brokers would allow everything tried here.
func testReadOnly(t *testing.T, c *cluster) {
	ctx, topic, direct := harness.Context(t), c.topic(t, "culvert"), c.Admin(t)
	harness.Check(t, write(ctx, harness.Dial(t, c.proxy(t, saslTLS, c.trusting(ownLogin(t, plain)...)...).Addr, "writer"), topic))
	p := c.proxy(t, saslTLS, c.trusting(append(ownLogin(t, plain), "--read-only")...)...)

	conn, absent := harness.Dial(t, p.Addr, "reader"), topic+"-absent"
	wantError(t, "Produce", write(ctx, conn, topic), kerr.TopicAuthorizationFailed)
	_, err := (&kmsg.MetadataRequest{Version: 12, AllowAutoTopicCreation: true, Topics: []kmsg.MetadataRequestTopic{{Topic: &absent}}}).RequestWith(ctx, conn)
	harness.Check(t, err)
	initialised, err := (&kmsg.InitProducerIDRequest{Version: 2, TransactionalID: &topic, TransactionTimeoutMillis: 1000}).RequestWith(ctx, conn)
	harness.Check(t, err)
	wantError(t, "InitProducerID", kerr.ErrorForCode(initialised.ErrorCode), kerr.TransactionalIDAuthorizationFailed)

	client := harness.Client(t, p.Addr, kgo.ConsumeTopics(topic), kgo.ConsumerGroup(topic))
	admin := kadm.NewClient(client)
	_, err = admin.CreateTopic(ctx, 1, 3, nil, absent)
	wantError(t, "CreateTopics", err, kerr.TopicAuthorizationFailed)
	_, err = admin.DeleteTopic(ctx, topic)
	wantError(t, "DeleteTopics", err, kerr.TopicAuthorizationFailed)
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, 1, -1)
	wantError(t, "a commit from outside", admin.CommitAllOffsets(ctx, absent, offsets), kerr.GroupAuthorizationFailed)

	for read := 0; read < 3; {
		fetches := client.PollFetches(ctx)
		harness.Check(t, fetches.Err())
		read += fetches.NumRecords()
	}
	harness.Check(t, client.CommitUncommittedOffsets(ctx))
	committed, err := direct.FetchOffsets(ctx, topic)
	harness.Check(t, errors.Join(err, committed.Error()))
	c.catchUp(t)
	topics, err := direct.ListTopics(ctx)
	harness.Check(t, err)
	if stored := len(c.Stored(t, topic)); stored != 3 || len(committed[topic]) != 3 || topics.Has(absent) {
		t.Errorf("%d records, offsets %v, a new topic: %v; want 3, three and none", stored, committed[topic], topics.Has(absent))
	}
}
