package security

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	plainsasl "github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"culvert/test/harness"
)

// accessToken is a JWT without a signature, which these brokers accept.
func accessToken(user string, lifetime time.Duration) string {
	encode := base64.RawURLEncoding.EncodeToString
	claims := fmt.Appendf(nil, `{"sub":%q,"exp":%d}`, user, time.Now().Add(lifetime).Unix())
	return encode([]byte(`{"alg":"none"}`)) + "." + encode(claims) + "."
}

// as returns a user's right credentials.
func as(mechanism, user string) sasl.Mechanism {
	if mechanism == oauthBearer {
		return with(mechanism, user, accessToken(user, time.Hour))
	}
	return with(mechanism, user, password(user))
}

func with(mechanism, user, secret string) sasl.Mechanism {
	return map[string]sasl.Mechanism{
		plain:       plainsasl.Auth{User: user, Pass: secret}.AsMechanism(),
		scram256:    scram.Auth{User: user, Pass: secret}.AsSha256Mechanism(),
		scram512:    scram.Auth{User: user, Pass: secret}.AsSha512Mechanism(),
		oauthBearer: oauth.Auth{Token: secret}.AsMechanism(),
	}[mechanism]
}

// login logs in a client that never retries, and returns the lifetime that it is told.
func login(ctx context.Context, conn *harness.Conn, mechanism sasl.Mechanism) (time.Duration, error) {
	offer, err := (&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism.Name()}).RequestWith(ctx, conn)
	if err != nil {
		return 0, err
	}
	conversation, message, err := mechanism.Authenticate(ctx, "")
	for err = errors.Join(err, kerr.ErrorForCode(offer.ErrorCode)); err == nil; {
		var answer *kmsg.SASLAuthenticateResponse
		if answer, err = (&kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: message}).RequestWith(ctx, conn); err != nil {
			break
		}
		if answer.ErrorCode != 0 {
			return 0, kerr.ErrorForCode(answer.ErrorCode)
		}
		var done bool
		if done, message, err = conversation.Challenge(answer.SASLAuthBytes); done {
			return time.Duration(answer.SessionLifetimeMillis) * time.Millisecond, nil
		}
	}
	return 0, err
}

func connect(t *testing.T, addr string, mechanism sasl.Mechanism) *harness.Conn {
	t.Helper()
	conn := harness.Dial(t, addr, "security")
	_, err := login(harness.Context(t), conn, mechanism)
	harness.Check(t, err)
	return conn
}

// write sends one Produce for all three partitions, and returns its first error.
func write(ctx context.Context, conn kmsg.Requestor, topic string) error {
	request := kmsg.NewPtrProduceRequest()
	request.Version, request.Acks, request.TimeoutMillis = 9, -1, 60_000
	request.Topics = []kmsg.ProduceRequestTopic{{Topic: topic}}
	for p := range int32(3) {
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: p, Records: harness.Batch("v")})
	}
	response, err := request.RequestWith(ctx, conn)
	if err != nil {
		return err
	}
	for _, partition := range response.Topics[0].Partitions {
		if partition.ErrorCode != 0 {
			return kerr.ErrorForCode(partition.ErrorCode)
		}
	}
	return nil
}

func wantError(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// wantClosed lets Culvert first refuse a write as one that was never sent.
func wantClosed(t *testing.T, conn *harness.Conn, topic string) {
	t.Helper()
	err := write(harness.Context(t), conn, topic)
	if errors.Is(err, kerr.NotLeaderForPartition) {
		err = write(harness.Context(t), conn, topic)
	}
	if _, answered := errors.AsType[*kerr.Error](err); err == nil || answered || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("a write was answered with %v, want a close", err)
	}
}

// roundTrip has franz-go write to each broker and read that back in a group, as
// user, and be denied another user's topic unless that is a super user.
func (c *cluster) roundTrip(t *testing.T, addr, user string, options ...kgo.Opt) {
	t.Helper()
	ctx, topic := harness.Context(t), c.topic(t, user)
	client := harness.Client(t, addr, append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ConsumeTopics(topic), kgo.ConsumerGroup(topic), kgo.FetchMaxWait(100*time.Millisecond))...)
	defer client.Close()
	for p := range int32(3) {
		harness.Check(t, client.ProduceSync(ctx, &kgo.Record{Topic: topic, Partition: p}).FirstErr())
	}
	for read := 0; read < 3; {
		fetches := client.PollFetches(ctx)
		harness.Check(t, fetches.Err())
		read += fetches.NumRecords()
	}
	harness.Check(t, client.CommitUncommittedOffsets(ctx))

	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: new("nobody")}}
	response, err := request.RequestWith(ctx, client)
	harness.Check(t, err)
	if denied := response.Topics[0].ErrorCode == kerr.TopicAuthorizationFailed.Code; denied != (user != "ANONYMOUS") {
		t.Errorf("another user's topic: got %v", kerr.ErrorForCode(response.Topics[0].ErrorCode))
	}
}

// kcatRoundTrip has kcat write to one of the user's topics and read it back.
func (c *cluster) kcatRoundTrip(t *testing.T, addr, user string, properties ...string) {
	t.Helper()
	flags := []string{"-b", addr, "-t", c.topic(t, user), "-m", "60", "-X", "sticky.partitioning.linger.ms=0"}
	for _, property := range properties {
		flags = append(flags, "-X", property)
	}
	want := strings.Split("abcdefghijkl", "")
	producer := exec.Command("kcat", append(flags, "-P")...)
	producer.Stdin = strings.NewReader(strings.Join(want, "\n"))
	harness.Run(t, producer)
	got := strings.Fields(harness.Run(t, exec.Command("kcat", append(flags, "-C", "-c", fmt.Sprint(len(want)))...)))
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("kcat read %v", got)
	}
}
