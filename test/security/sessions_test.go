package security

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"

	"culvert/test/harness"
)

const tick = 250 * time.Millisecond

// testShortSessions runs clients of every kind side by side while the brokers
// end each session after three seconds. None may see an error or a close.
func testShortSessions(t *testing.T, c *cluster) {
	length := time.Minute
	if testing.Short() {
		length = 15 * time.Second
	}
	server, identity := c.ca.Issue(t, "proxy", "127.0.0.1"), c.ca.Issue(t, "alice")
	holding, delegating := c.proxy(t, shortSessions, held(t)...), c.proxy(t, shortSessions, "--scram-delegation-tokens")
	mutual := c.proxy(t, shortSessions, "--tls-cert", server.BothFile, "--tls-client-ca", c.ca.CertFile)

	args := []string{"Sessions", fmt.Sprint(length.Milliseconds())}
	java := func(p *harness.Culvert, mechanism, module string, lines ...string) {
		args = append(args, file(t, append([]string{
			"bootstrap.servers=" + p.Addr, "group.id=" + c.topic(t, "alice"), "security.protocol=SASL_PLAINTEXT",
			"sasl.mechanism=" + mechanism, "sasl.jaas.config=" + loginModules + module,
		}, lines...)...))
	}
	const user = ` required username="alice" password="alice-secret";`
	java(mutual, plain, "plain.PlainLoginModule"+user, "security.protocol=SASL_SSL", "ssl.truststore.type=PEM",
		"ssl.truststore.location="+c.ca.CertFile, "ssl.keystore.type=PEM", "ssl.keystore.location="+identity.BothFile)
	java(holding, scram256, "scram.ScramLoginModule"+user)
	java(delegating, scram512, "scram.ScramLoginModule"+user)
	java(holding, oauthBearer, `oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="alice";`)

	tokens := oauth.Oauth(func(context.Context) (oauth.Auth, error) {
		return oauth.Auth{Token: accessToken("alice", 5*time.Second)}, nil
	})
	clients := map[string]func(context.Context, time.Time) error{
		"PLAIN":            neverRetrying(t, holding, c.topic(t, "alice"), as(plain, "alice")),
		"OAUTHBEARER":      neverRetrying(t, holding, c.topic(t, "alice"), tokens),
		"SCRAM held":       neverRetrying(t, holding, c.topic(t, "alice"), as(scram512, "alice")),
		"SCRAM delegated":  neverRetrying(t, delegating, c.topic(t, "alice"), as(scram256, "alice")),
		"own SCRAM":        neverRetrying(t, c.proxy(t, shortSessions, ownLogin(t, scram256)...), c.topic(t, "culvert"), nil),
		"own OAUTHBEARER":  neverRetrying(t, c.proxy(t, shortSessions, ownLogin(t, oauthBearer)...), c.topic(t, "culvert"), nil),
		"franz-go, SCRAM":  franz(t, delegating, c.topic(t, "alice"), as(scram256, "alice")),
		"franz-go, tokens": franz(t, holding, c.topic(t, "alice"), tokens),
	}

	classes := harness.CompileJava(t, harness.KafkaJars(t, c.Version), harness.Path("test", "security", "java"))
	jvm := harness.Start(t, harness.Java(classes, args...))
	jvm.AwaitOutput(t, "running")
	ctx, end := harness.Context(t), time.Now().Add(length)
	var wg sync.WaitGroup
	for name, run := range clients {
		wg.Go(func() {
			if err := run(ctx, end); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		})
	}
	if wg.Wait(); jvm.Wait(t) != 0 {
		t.Error("a Java client noticed something")
	}
	t.Log(jvm.Output())
}

// neverRetrying writes over one connection, and renews its login when Java would.
func neverRetrying(t *testing.T, p *harness.Culvert, topic string, mechanism sasl.Mechanism) func(context.Context, time.Time) error {
	return func(ctx context.Context, end time.Time) error {
		conn := harness.Dial(t, p.Addr, "sessions")
		for renewAt := time.Now(); time.Now().Before(end); time.Sleep(tick) {
			if now := time.Now(); mechanism != nil && !now.Before(renewAt) {
				lifetime, err := login(ctx, conn, mechanism)
				if err != nil {
					return fmt.Errorf("login: %w", err)
				}
				renewAt = now.Add(lifetime * 85 / 100)
			}
			if err := write(ctx, conn, topic); err != nil {
				return err
			}
		}
		return nil
	}
}

type disconnects struct{ atomic.Int32 }

func (d *disconnects) OnBrokerDisconnect(kgo.BrokerMetadata, net.Conn) { d.Add(1) }

func franz(t *testing.T, p *harness.Culvert, topic string, mechanism sasl.Mechanism) func(context.Context, time.Time) error {
	return func(ctx context.Context, end time.Time) error {
		var closed disconnects
		client := harness.Client(t, p.Addr, kgo.SASL(mechanism), kgo.WithHooks(&closed), kgo.ConnIdleTimeout(10*time.Minute),
			kgo.RecordPartitioner(kgo.RoundRobinPartitioner()), kgo.ConsumeTopics(topic), kgo.ConsumerGroup(topic))
		defer client.Close()
		for ; time.Now().Before(end); time.Sleep(tick) {
			if err := client.ProduceSync(ctx, &kgo.Record{Topic: topic}).FirstErr(); err != nil {
				return err
			}
			if fetches := client.PollFetches(ctx); fetches.NumRecords() != 1 || fetches.Err() != nil {
				return fmt.Errorf("read %d records, with error %w", fetches.NumRecords(), fetches.Err())
			}
		}
		if n := closed.Load(); n > 0 {
			return fmt.Errorf("%d connections were closed", n)
		}
		return nil
	}
}
