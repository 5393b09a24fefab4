package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/xdg-go/scram"

	"culvert/internal/certtest"
	"culvert/test/harness"
)

var (
	crowdTime   = metric{name: "time to serve them", unit: "s"}
	crowdFailed = metric{name: "clients not served", unit: "count"}
)

const (
	crowdSize                = 5000
	crowdUser, crowdPassword = "crowd", "crowd-secret"
	crowdMechanism           = "SCRAM-SHA-256"
)

// A crowdCluster is real Kafka, with one partition of the topic on each broker.
type crowdCluster struct {
	cluster
	topic string
	login *scram.Client // It is nil without TLS.
}

func crowdGroup() group {
	return group{name: "crowd", repeats: 3, rows: []row{
		crowdRow("plain", "5,000 clients at once", false),
		crowdRow("secured", "The same with TLS and SCRAM", true),
	}}
}

func crowdRow(name, title string, secured bool) row {
	c := new(crowdCluster)
	var flags []string
	users := filepath.Join(os.TempDir(), fmt.Sprint("crowd-users-", os.Getpid()))
	if secured {
		flags = []string{"--scram-users", users}
	}
	ways := columns(append([]path{direct}, culverts(flags...)...), c.arrive, func(*testing.T, path) cluster { return c.cluster })
	prepare := func(t *testing.T) {
		c.start(t, secured)
		harness.Check(t, os.WriteFile(users, []byte(crowdUser+"="+crowdPassword), 0o600))
		t.Cleanup(func() { _ = os.Remove(users) })
		// No trial is to pay for the brokers' compilers, or to share the cores with them.
		warmUp := ways[:1]
		if !secured {
			warmUp = slices.Repeat(ways[:2], 6)
		}
		for _, way := range warmUp {
			t.Run("warm-up", func(t *testing.T) { way.run(t) })
		}
	}
	return row{
		name: name, title: title, prepare: prepare,
		columns: ways,
		metrics: []metric{crowdTime, crowdFailed, peakResident},
		bars:    []bar{{metric: crowdTime, subject: culvertName, baseline: direct.name, limit: 2.5}},
	}
}

func (c *crowdCluster) start(t *testing.T, secured bool) {
	// Kafka's own queue of 50 would make the direct time one of lost packets.
	settings := harness.KafkaOptions{JVM: "-Xms1g -Xmx1g -XX:TieredStopAtLevel=4", Properties: []string{"socket.listen.backlog.size=4096", "min.insync.replicas=1"}}
	if secured {
		c.ca = certtest.NewCA(t)
		c.certificate = c.ca.Issue(t, "bench", "127.0.0.1")
		settings.Protocol = "SASL_SSL"
		settings.Properties = append(settings.Properties, "ssl.keystore.type=PEM", "ssl.keystore.location="+c.certificate.BothFile,
			"sasl.enabled.mechanisms="+crowdMechanism,
			"listener.name.client.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;")
	}
	k := new(realKafka)
	k.startWith(t, settings)
	c.advertised, c.bound, c.direct = k.advertised, k.bound, k.bound
	if secured {
		user := kadm.UpsertSCRAM{User: crowdUser, Mechanism: kadm.ScramSha256, Iterations: 4096, Password: crowdPassword}
		altered, err := k.Admin(t).AlterUserSCRAMs(harness.Context(t), nil, []kadm.UpsertSCRAM{user})
		harness.Check(t, errors.Join(err, altered.Error()))
		c.login, err = scram.SHA256.NewClient(crowdUser, crowdPassword, "")
		harness.Check(t, err)
	}
	c.topic = k.topic(t, brokers)
}

// arrive starts all clients at once. They stay connected until the trial ends.
func (c *crowdCluster) arrive(t *testing.T, e entrance) sample {
	ctx, failures, start := harness.Context(t), make([]error, crowdSize), time.Now()
	defer e.proxy.profile(t, 5*time.Second)()
	var crowd sync.WaitGroup
	for i := range crowdSize {
		crowd.Go(func() { failures[i] = c.write(ctx, t, e, i) })
	}
	crowd.Wait()
	took := time.Since(start)
	failures = slices.DeleteFunc(failures, func(err error) bool { return err == nil })
	if len(failures) > 0 && e.proxy.pid != 0 {
		t.Errorf("%d clients were not served in %v; the first: %v", len(failures), took, failures[0])
	}
	return e.proxy.withMemory(t, sample{crowdTime: took.Seconds(), crowdFailed: float64(len(failures))})
}

// write is one client, which never retries. It asks a seed for a leader, connects
// to that if it has another address, and writes one record.
func (c *crowdCluster) write(ctx context.Context, t *testing.T, e entrance, number int) error {
	seeds, partition := strings.Split(e.bootstrap, ","), int32(number/brokers%brokers)
	seed := seeds[number%len(seeds)]
	conn, err := c.connect(ctx, t, seed)
	if err != nil {
		return err
	}
	metadata, err := (&kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: &c.topic}}}).RequestWith(ctx, conn)
	if err != nil {
		return err
	}
	if leader := c.leaderIn(metadata, partition); leader != seed {
		conn, err = c.connect(ctx, t, leader)
		if err != nil {
			return err
		}
	}
	produce := produceOf(partition, singleRecord)
	produce.Topics[0].Topic = c.topic
	return stored(produce.RequestWith(ctx, conn))
}

// leaderIn returns where a partition's leader listens, or nothing.
func (c *crowdCluster) leaderIn(metadata *kmsg.MetadataResponse, partition int32) (address string) {
	for _, p := range metadata.Topics[0].Partitions {
		for _, b := range metadata.Brokers {
			if p.Partition == partition && p.Leader == b.NodeID {
				address = net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port)))
			}
		}
	}
	if i := slices.Index(c.advertised, address); i >= 0 {
		return c.bound[i]
	}
	return address
}

func (c *crowdCluster) connect(ctx context.Context, t *testing.T, address string) (*harness.Conn, error) {
	socket, err := c.dial(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	conn := harness.NewConn(t, socket, "crowd")
	_, err = (&kmsg.ApiVersionsRequest{Version: 3, ClientSoftwareName: "crowd", ClientSoftwareVersion: "1"}).RequestWith(ctx, conn)
	if err == nil && c.login != nil {
		err = logIn(ctx, conn, c.login.NewConversation())
	}
	return conn, err
}

func logIn(ctx context.Context, conn *harness.Conn, conversation *scram.ClientConversation) error {
	offer, err := (&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: crowdMechanism}).RequestWith(ctx, conn)
	if err != nil {
		return fmt.Errorf("handshake: %w", err)
	}
	for code, challenge := offer.ErrorCode, ""; code == 0; {
		message, err := conversation.Step(challenge)
		if err != nil || conversation.Done() {
			return err
		}
		reply, err := (&kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: []byte(message)}).RequestWith(ctx, conn)
		if err != nil {
			return fmt.Errorf("login: %w", err)
		}
		code, challenge, offer.ErrorCode = reply.ErrorCode, string(reply.SASLAuthBytes), reply.ErrorCode
	}
	return kerr.ErrorForCode(offer.ErrorCode)
}
