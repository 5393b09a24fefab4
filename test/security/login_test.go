package security

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/test/harness"
)

func testClientLogins(t *testing.T, c *cluster) {
	for _, way := range []struct {
		name       string
		flags      []string
		mechanisms []string
	}{
		{"replayed", nil, []string{plain, oauthBearer}},
		{"held", held(t), []string{scram256, scram512}},
		{"delegated", []string{"--scram-delegation-tokens"}, []string{scram256, scram512}},
	} {
		for _, mechanism := range way.mechanisms {
			t.Run(way.name+"_"+mechanism, func(t *testing.T) {
				p, topic := c.proxy(t, saslTLS, c.trusting(way.flags...)...), c.topic(t, "alice")
				harness.Check(t, write(harness.Context(t), connect(t, p.Addr, as(mechanism, "alice")), topic))
				c.roundTrip(t, p.Addr, "bob", kgo.SASL(as(mechanism, "bob")))

				conn := harness.Dial(t, p.Addr, "impostor")
				_, err := login(harness.Context(t), conn, with(mechanism, "alice", accessToken("alice", -time.Hour)))
				wantError(t, "wrong credentials", err, kerr.SaslAuthenticationFailed)
				wantClosed(t, conn, topic)
				wantClosed(t, harness.Dial(t, p.Addr, "no login"), topic)
				p.AwaitOutput(t, "without logging in")
				if stored := len(c.Stored(t, topic)); stored != 3 {
					t.Errorf("the topic holds %d records, want alice's 3", stored)
				}
			})
		}
	}
}

// testHandshakeV0 logs in as clients from before Kafka 1.0 do, with bare frames.
func testHandshakeV0(t *testing.T, c *cluster) {
	p, topic := c.proxy(t, saslTLS, c.trusting(held(t)...)...), c.topic(t, "alice")
	for _, mechanism := range mechanisms {
		conn, err := net.Dial("tcp", p.Addr)
		harness.Check(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		harness.Check(t, conn.SetDeadline(time.Now().Add(harness.Patience)))
		exchange := func(frame []byte) []byte {
			var size uint32
			_, err := conn.Write(frame)
			harness.Check(t, errors.Join(err, binary.Read(conn, binary.BigEndian, &size)))
			answer := make([]byte, size)
			_, err = io.ReadFull(conn, answer)
			harness.Check(t, err)
			return answer
		}
		format := kmsg.NewRequestFormatter()
		exchange(format.AppendRequest(nil, &kmsg.SASLHandshakeRequest{Mechanism: mechanism}, 1))
		conversation, message, err := as(mechanism, "alice").Authenticate(t.Context(), "")
		for done := false; !done && err == nil; {
			done, message, err = conversation.Challenge(exchange(kbin.AppendBytes(nil, message)))
		}
		harness.Check(t, err)

		response := kmsg.MetadataResponse{Version: 1}
		request := &kmsg.MetadataRequest{Version: 1, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
		harness.Check(t, response.ReadFrom(exchange(format.AppendRequest(nil, request, 2))[4:]))
		if len(response.Topics[0].Partitions) != 3 {
			t.Errorf("%s: got %+v", mechanism, response.Topics)
		}
	}
}

// testKcat leaves out SCRAM, at which Debian's librdkafka 2.0 fails on Kafka 4 itself.
func testKcat(t *testing.T, c *cluster) {
	p := c.proxy(t, saslTLS, c.trusting("--tls-cert", c.ca.Issue(t, "proxy", "127.0.0.1").BothFile)...)
	secure := []string{"security.protocol=sasl_ssl", "ssl.ca.location=" + c.ca.CertFile}
	c.kcatRoundTrip(t, p.Addr, "alice", append(secure, "sasl.mechanism=PLAIN", "sasl.username=alice", "sasl.password="+password("alice"))...)
	c.kcatRoundTrip(t, p.Addr, "bob", append(secure, "sasl.mechanism=OAUTHBEARER",
		"enable.sasl.oauthbearer.unsecure.jwt=true", "sasl.oauthbearer.config=principal=bob")...)
}

func testDeletedUser(t *testing.T, c *cluster) {
	ctx, topic := harness.Context(t), c.topic(t, "carol")
	proxies := []*harness.Culvert{
		c.proxy(t, saslTLS, c.trusting("--scram-delegation-tokens")...),
		c.proxy(t, saslTLS, c.trusting("--scram-users", file(t, "carol="+password("carol")))...),
	}
	var conns []*harness.Conn
	for _, p := range proxies {
		harness.Check(t, write(ctx, connect(t, p.Addr, as(scram256, "carol")), topic))
		conns = append(conns, connect(t, p.Addr, as(scram256, "carol")))
	}
	altered, err := c.Admin(t).AlterUserSCRAMs(ctx, []kadm.DeleteSCRAM{{User: "carol", Mechanism: kadm.ScramSha256}}, nil)
	harness.Check(t, errors.Join(err, altered.Error()))
	c.catchUp(t)

	for _, p := range proxies {
		_, err := login(ctx, harness.Dial(t, p.Addr, "deleted"), as(scram256, "carol"))
		wantError(t, "a new login", err, kerr.SaslAuthenticationFailed)
	}
	_, err = login(ctx, conns[0], as(scram256, "carol"))
	wantError(t, "a renewal while the token lives", err, kerr.SaslAuthenticationFailed)
	wantClosed(t, conns[1], topic)
}

func testChangedPrincipal(t *testing.T, c *cluster) {
	p, topic := c.proxy(t, shortSessions, held(t)...), c.topic(t, "bob")
	for _, mechanism := range mechanisms {
		conn := connect(t, p.Addr, as(mechanism, "alice"))
		_, err := login(harness.Context(t), conn, as(mechanism, "bob"))
		wantError(t, mechanism, err, kerr.SaslAuthenticationFailed)
		wantClosed(t, conn, topic)
	}
}

func testACLs(t *testing.T, c *cluster) {
	ctx, p, topic := harness.Context(t), c.proxy(t, saslTLS, c.trusting()...), c.topic(t, "alice")
	harness.Check(t, write(ctx, connect(t, p.Addr, as(plain, "alice")), topic)) // which fills the route table
	bob := connect(t, p.Addr, as(plain, "bob"))
	wantError(t, "Produce", write(ctx, bob, topic), kerr.TopicAuthorizationFailed)

	fetch, partition := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	partition.PartitionMaxBytes = 1 << 20
	fetch.Version, fetch.MaxWaitMillis, fetch.MinBytes = 12, 20_000, 1
	fetch.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	fetched, err := fetch.RequestWith(ctx, bob)
	harness.Check(t, err)
	wantError(t, "Fetch", kerr.ErrorForCode(fetched.Topics[0].Partitions[0].ErrorCode), kerr.TopicAuthorizationFailed)

	own := c.topic(t, "bob")
	listing, err := (&kmsg.MetadataRequest{Version: 12}).RequestWith(ctx, bob)
	harness.Check(t, err)
	lists := func(name string) bool {
		return slices.ContainsFunc(listing.Topics, func(t kmsg.MetadataResponseTopic) bool { return *t.Topic == name })
	}
	if lists(topic) || !lists(own) {
		t.Errorf("bob sees alice's topic: %v, and his own: %v", lists(topic), lists(own))
	}
}
