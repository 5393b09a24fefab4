// Package security tests TLS, logins and ACLs through Culvert against real Kafka.
package security

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"culvert/test/harness"
)

func TestSecuredKafka(t *testing.T) {
	c := startCluster(t)
	for _, test := range []struct {
		name string
		run  func(*testing.T, *cluster)
	}{
		{"TLS", testTLS},
		{"TLSMismatches", testTLSMismatches},
		{"ClientLogins", testClientLogins},
		{"HandshakeV0", testHandshakeV0},
		{"Kcat", testKcat},
		{"DeletedUser", testDeletedUser},
		{"ChangedPrincipal", testChangedPrincipal},
		{"ACLs", testACLs},
		{"OwnLogin", testOwnLogin},
		{"ClientConfig", testClientConfig},
		{"DoctorsAdvice", testDoctorsAdvice},
		{"ReadOnly", testReadOnly},
		{"ShortSessions", testShortSessions},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, c) })
	}
}

// listener is one of the ways into each broker.
type listener struct {
	name, protocol string
	// ports is where its ports begin in the cluster's range. What it advertises
	// lies trapPorts further on.
	ports int
}

var (
	saslTLS       = listener{"SASL", "SASL_SSL", 20}
	shortSessions = listener{"SHORT", "SASL_PLAINTEXT", 30}
	serverTLS     = listener{"TLS", "SSL", 40}
	mutualTLS     = listener{"MUTUAL", "SSL", 50}

	listeners = []listener{saslTLS, shortSessions, serverTLS, mutualTLS}
)

const (
	internalPorts = 10 // where the harness expects the plaintext listener
	trapPorts     = 5
	clusterPorts  = 60

	plain, scram256, scram512, oauthBearer = "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"

	loginModules = "org.apache.kafka.common.security."
)

var mechanisms = []string{plain, scram256, scram512, oauthBearer}

// cluster is a Kafka on which a user may touch only the topics, groups and
// transactions whose names begin with the user's own. So whatever succeeds
// there proves which principal the brokers saw.
type cluster struct {
	*harness.Kafka
	ca   *harness.Certificate
	port int
	trap *harness.Trap
}

func password(user string) string { return user + "-secret" }

func startCluster(t *testing.T) *cluster {
	c := &cluster{ca: harness.NewCA(t)}
	c.start(t, listeners, harness.KafkaOptions{Properties: append([]string{
		"ssl.keystore.type=PEM", "ssl.keystore.location=" + c.ca.Issue(t, "kafka", "127.0.0.1").BothFile,
		"ssl.truststore.type=PEM", "ssl.truststore.location=" + c.ca.CertFile,
		"listener.name.mutual.ssl.client.auth=required", "ssl.principal.mapping.rules=RULE:^CN=(.*)$/$1/",
		"delegation.token.secret.key=secret",
	}, saslProperties()...)})
	return c
}

// start starts the brokers, and gives each user its ACLs and its SCRAM passwords.
func (c *cluster) start(t *testing.T, listeners []listener, options harness.KafkaOptions) {
	if c.port, _ = strconv.Atoi(os.Getenv("KAFKA_PORT")); c.port == 0 {
		c.port = harness.FreePorts(t, clusterPorts)
		t.Setenv("KAFKA_PORT", strconv.Itoa(c.port))
	}
	options.Unguarded, options.Properties = true, slices.Concat(c.listenerProperties(t, listeners), []string{
		"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users=User:ANONYMOUS",
	}, options.Properties)
	c.Kafka = harness.StartKafka(t, options)

	admin := c.Admin(t)
	for _, user := range []string{"alice", "bob", "carol", "culvert"} {
		acl := kadm.NewACLs().Allow("User:" + user).AllowHosts().Operations(kadm.OpAll).
			Topics(user).Groups(user).TransactionalIDs(user).ResourcePatternType(kadm.ACLPatternPrefixed)
		results, err := admin.CreateACLs(harness.Context(t), acl)
		harness.Check(t, err)
		for _, result := range results {
			harness.Check(t, result.Err)
		}
		for _, mechanism := range []kadm.ScramMechanism{kadm.ScramSha256, kadm.ScramSha512} {
			altered, err := admin.AlterUserSCRAMs(harness.Context(t), nil,
				[]kadm.UpsertSCRAM{{User: user, Mechanism: mechanism, Iterations: 4096, Password: password(user)}})
			harness.Check(t, errors.Join(err, altered.Error()))
		}
	}
	c.catchUp(t)
}

func (c *cluster) addr(ports int, id int32) string { return harness.Loopback(c.port + ports + int(id)) }

// listenerProperties makes each listener advertise a trap, which only Culvert is told how to avoid.
func (c *cluster) listenerProperties(t *testing.T, listeners []listener) (properties []string) {
	var traps []string
	for _, id := range harness.BrokerIDs {
		bound, protocols := "INTERNAL://"+c.addr(internalPorts, id), "INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT"
		advertised := bound
		for _, l := range listeners {
			bound += fmt.Sprintf(",%s://%s", l.name, c.addr(l.ports, id))
			advertised += fmt.Sprintf(",%s://%s", l.name, c.addr(l.ports+trapPorts, id))
			protocols += fmt.Sprintf(",%s:%s", l.name, l.protocol)
			traps = append(traps, c.addr(l.ports+trapPorts, id))
		}
		properties = append(properties, fmt.Sprintf("%d:listeners=%s", id, bound),
			fmt.Sprintf("%d:advertised.listeners=%s", id, advertised), fmt.Sprintf("%d:listener.security.protocol.map=%s", id, protocols))
	}
	c.trap = harness.NewTrap(t, traps...)
	return properties
}

func saslProperties() []string {
	properties := []string{"sasl.enabled.mechanisms=" + strings.Join(mechanisms, ",")}
	for mechanism, module := range map[string]string{
		plain:       `plain.PlainLoginModule required user_alice="alice-secret" user_bob="bob-secret" user_culvert="culvert-secret";`,
		scram256:    "scram.ScramLoginModule required;",
		scram512:    "scram.ScramLoginModule required;",
		oauthBearer: `oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";`,
	} {
		key := func(l listener) string { return strings.ToLower("listener.name." + l.name + "." + mechanism + ".") }
		properties = append(properties, key(shortSessions)+"connections.max.reauth.ms=3000",
			key(saslTLS)+"sasl.jaas.config="+loginModules+module, key(shortSessions)+"sasl.jaas.config="+loginModules+module)
	}
	return properties
}

// topic creates one of the user's topics, with a partition on each broker.
func (c *cluster) topic(t *testing.T, user string) string {
	t.Helper()
	name := user + "-" + harness.Name(t)
	_, err := c.Admin(t).CreateTopic(harness.Context(t), 3, 3, nil, name)
	harness.Check(t, err)
	c.AwaitTopic(t, name, 3)
	return name
}

// catchUp waits until all brokers know of every change so far, which they learn in order.
func (c *cluster) catchUp(t *testing.T) { c.topic(t, "nobody") }

// reach returns the arguments that put Culvert in front of one listener.
func (c *cluster) reach(t *testing.T, l listener) []string {
	t.Helper()
	c.trap.Guard(t)
	args := []string{"kafka"}
	for _, id := range harness.BrokerIDs {
		advertised := c.addr(l.ports+trapPorts, id)
		args = append(args, "--brokers", advertised, "--dial-map", advertised+"="+c.addr(l.ports, id))
	}
	return args
}

// proxy starts Culvert in front of one listener.
func (c *cluster) proxy(t *testing.T, l listener, flags ...string) *harness.Culvert {
	t.Helper()
	p := harness.StartCulvert(t, append(c.reach(t, l), flags...)...)
	t.Cleanup(func() {
		if strings.Contains(p.Output(), "-secret") {
			t.Error("Culvert logged a password")
		}
	})
	return p
}

// trusting adds the flag that makes Culvert trust the brokers.
func (c *cluster) trusting(flags ...string) []string {
	return append(flags, "--broker-tls-ca", c.ca.CertFile)
}

func file(t *testing.T, lines ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	harness.Check(t, os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o600))
	return path
}

func held(t *testing.T) []string {
	return []string{"--scram-users", file(t, "alice="+password("alice"), "bob="+password("bob"))}
}
