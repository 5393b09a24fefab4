// Package differential sends the same generated requests to a real cluster and
// through Culvert, and compares the answers.
package differential

import (
	"errors"
	"flag"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/test/harness"
)

var seed = flag.Uint64("seed", 1, "seed of the generated requests")

// owner says which broker's answer is the right one. The direct side splits
// nothing: every broker gets the whole request, and each fact is taken from the
// broker that owns its subject.
type owner int

const (
	anyBroker owner = iota
	everyBroker
	leader
	groupCoordinator
	transactionCoordinator
)

type api struct {
	key   kmsg.Key
	owner owner
}

var (
	reads = []api{
		{kmsg.Metadata, anyBroker}, {kmsg.FindCoordinator, anyBroker}, {kmsg.DescribeCluster, anyBroker}, {kmsg.DescribeTopicPartitions, anyBroker},
		{kmsg.DescribeConfigs, anyBroker}, {kmsg.DescribeACLs, anyBroker}, {kmsg.DescribeClientQuotas, anyBroker},
		{kmsg.DescribeUserSCRAMCredentials, anyBroker}, {kmsg.DescribeDelegationToken, anyBroker}, {kmsg.ListPartitionReassignments, anyBroker},
		{kmsg.Fetch, leader}, {kmsg.ListOffsets, leader}, {kmsg.OffsetForLeaderEpoch, leader}, {kmsg.DescribeProducers, leader},
		{kmsg.OffsetFetch, groupCoordinator}, {kmsg.DescribeGroups, groupCoordinator}, {kmsg.ConsumerGroupDescribe, groupCoordinator},
		{kmsg.ShareGroupDescribe, groupCoordinator}, {kmsg.StreamsGroupDescribe, groupCoordinator}, {kmsg.DescribeShareGroupOffsets, groupCoordinator},
		{kmsg.DescribeTransactions, transactionCoordinator}, {kmsg.ListGroups, everyBroker}, {kmsg.ListTransactions, everyBroker},
		// Without a member or a producer, these are refused and change nothing.
		{kmsg.JoinGroup, groupCoordinator}, {kmsg.SyncGroup, groupCoordinator}, {kmsg.Heartbeat, groupCoordinator}, {kmsg.LeaveGroup, groupCoordinator},
		{kmsg.ConsumerGroupHeartbeat, groupCoordinator}, {kmsg.ShareGroupHeartbeat, groupCoordinator},
		{kmsg.AddPartitionsToTxn, transactionCoordinator}, {kmsg.AddOffsetsToTxn, transactionCoordinator}, {kmsg.EndTxn, transactionCoordinator},
	}
	writes = []api{
		{kmsg.Produce, leader}, {kmsg.DeleteRecords, leader},
		{kmsg.OffsetCommit, groupCoordinator}, {kmsg.OffsetDelete, groupCoordinator}, {kmsg.DeleteGroups, groupCoordinator},
		{kmsg.CreateTopics, anyBroker}, {kmsg.CreatePartitions, anyBroker}, {kmsg.DeleteTopics, anyBroker},
		{kmsg.AlterConfigs, anyBroker}, {kmsg.IncrementalAlterConfigs, anyBroker}, {kmsg.ElectLeaders, anyBroker},
	}
)

func TestAnswersAgree(t *testing.T) {
	releases, perVersion := []string{harness.Kafka4, harness.Kafka3}, 8
	if testing.Short() {
		releases, perVersion = releases[:1], 4
	}
	for _, release := range releases {
		t.Run(release, func(t *testing.T) {
			k := harness.StartKafka(t, harness.KafkaOptions{Version: release, Properties: []string{"auto.create.topics.enable=false"}})
			twin, own := newWorld(t, k), newWorld(t, k)
			c := &comparison{proxy: &peer{t: t, address: k.Culvert(t).Addr}, perVersion: perVersion}
			for _, id := range harness.BrokerIDs {
				c.brokers = append(c.brokers, &peer{t: t, address: k.Internal(id)})
			}
			// Reads come first, since brokers learn of a change at different times.
			for _, a := range reads {
				t.Run(a.key.Name(), func(t *testing.T) { c.run(t, a, own, own) })
			}
			for _, a := range writes {
				t.Run(a.key.Name(), func(t *testing.T) { c.run(t, a, twin, own) })
			}
			t.Logf("compared %d answers with %d values", c.answers, c.values)
		})
	}
}

var closed = fact{field: "connection", value: "closed"}

// peer is a connection that is opened again after the other side has closed it.
type peer struct {
	t       *testing.T
	address string
	conn    *harness.Conn
}

// ask returns nil if the connection was closed instead.
func (p *peer) ask(req kmsg.Request) kmsg.Response {
	if p.conn == nil {
		p.conn = harness.Dial(p.t, p.address, "differential")
	}
	resp, err := p.conn.Request(harness.Context(p.t), req)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		p.t.Errorf("%s does not answer %+v", p.address, req)
	}
	if err != nil {
		p.conn = nil
		return nil
	}
	return resp
}

func (p *peer) facts(req kmsg.Request) []fact {
	if resp := p.ask(req); resp != nil {
		return factsOf(resp)
	}
	return []fact{closed}
}

func (p *peer) versions(key kmsg.Key) (oldest, newest int16) {
	for _, k := range p.ask(kmsg.NewPtrApiVersionsRequest()).(*kmsg.ApiVersionsResponse).ApiKeys {
		if k.ApiKey == key.Int16() {
			return k.MinVersion, k.MaxVersion
		}
	}
	return 0, -1
}

type comparison struct {
	proxy           *peer
	brokers         []*peer // by id, from 1
	perVersion      int
	answers, values int
}

func (c *comparison) run(t *testing.T, a api, directly, throughCulvert *world) {
	oldest, newest := c.brokers[0].versions(a.key)
	if from, to := c.proxy.versions(a.key); to != newest || from != oldest {
		t.Fatalf("Culvert offers versions %d to %d, and the broker %d to %d", from, to, oldest, newest)
	}
	if a.key == kmsg.AddPartitionsToTxn {
		newest = 3 // Only brokers send later ones.
	}
	if a.key == kmsg.Produce {
		oldest = 3 // the first with today's records
	}
	seeds := rand.New(rand.NewPCG(*seed, uint64(a.key)))
	for version := oldest; version <= newest; version++ {
		for range c.perVersion {
			n := seeds.Uint64()
			want := normalise(c.direct(a, generate(n, directly, a.key, version)), directly.names)
			req := generate(n, throughCulvert, a.key, version)
			if diff := c.compare(req, want, throughCulvert); len(diff) > 0 {
				t.Errorf("version %d, -seed %d: %+v\n%s", version, *seed, req, strings.Join(diff[:min(len(diff), 12)], "\n"))
			}
			c.answers, c.values = c.answers+1, c.values+len(want)
		}
	}
}

// compare sends a request through Culvert, and returns how the answer differs.
func (c *comparison) compare(req kmsg.Request, want []string, w *world) (diff []string) {
	tries := 1
	if req.Key() == kmsg.Fetch.Int16() {
		tries = 10 // an answer may hold placeholders for slower brokers' partitions
	}
	for range tries {
		got := c.proxy.facts(req)
		if slices.Contains(want, closed.String()) && slices.ContainsFunc(got, func(f fact) bool { return f.field == "ErrorCode" && f.value != "0" }) {
			return nil // a broker that hangs up is one that gave no answer
		}
		if diff = differences(want, normalise(got, w.names)); diff == nil {
			break
		}
	}
	return diff
}

func (c *comparison) direct(a api, req kmsg.Request) (facts []fact) {
	if a.owner == anyBroker {
		return c.brokers[0].facts(req)
	}
	for i, broker := range c.brokers {
		facts = append(facts, slices.DeleteFunc(broker.facts(req), func(f fact) bool {
			return (a.owner != everyBroker || f.key == "") && c.ownerOf(a.owner, f.subject, req) != harness.BrokerIDs[i]
		})...)
	}
	return facts
}

func (c *comparison) ownerOf(o owner, s subject, req kmsg.Request) int32 {
	if o == leader || o == everyBroker {
		return harness.Leader(max(s.partition, 0))
	}
	find := &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: s.key}
	fields := []string{"Group", "GroupID"}
	if o == transactionCoordinator {
		find.CoordinatorType, fields = 1, []string{"TransactionalID"}
	}
	for _, name := range fields {
		if key := reflect.ValueOf(req).Elem().FieldByName(name); key.IsValid() && s.key == "" {
			find.CoordinatorKey = key.String()
		}
	}
	return c.brokers[0].ask(find).(*kmsg.FindCoordinatorResponse).NodeID
}
