package api_test

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka"
	"culvert/internal/kafka/api"
	"culvert/internal/kafka/filter"
	"culvert/internal/kafka/kafkatest"
)

// landing is where the fixture's sample of an API must arrive.
type landing int

const (
	anywhere       landing = iota // once, at any broker
	atController                  // once, at the last broker
	atCoordinator                 // once, at the coordinator of keys[1]
	atMeant                       // once, at the broker that the client has named, which is the second
	everywhere                    // once at each broker
	perPartition                  // each partition at its leader
	perCoordinator                // each key at its coordinator
)

const (
	resent, notResent = true, false
	closes            = -1
)

type expectation struct {
	landing           landing
	unsent, ambiguous int16
	resent            bool
	readOnly          int16 // zero if the sample is allowed
}

// expectations restates the descriptors, for the fixture's samples.
var expectations = map[kmsg.Key]expectation{
	kmsg.ListOffsets:                           {perPartition, 6, 6, resent, 0},
	kmsg.Metadata:                              {anywhere, closes, closes, resent, 0},
	kmsg.OffsetCommit:                          {atCoordinator, 16, 16, resent, 30},
	kmsg.OffsetFetch:                           {perCoordinator, 16, 16, resent, 0},
	kmsg.FindCoordinator:                       {anywhere, 15, 15, resent, 0},
	kmsg.JoinGroup:                             {atCoordinator, 16, 16, notResent, 0},
	kmsg.Heartbeat:                             {atCoordinator, 16, 16, resent, 0},
	kmsg.LeaveGroup:                            {atCoordinator, 16, 16, notResent, 30},
	kmsg.SyncGroup:                             {atCoordinator, 16, 16, resent, 0},
	kmsg.DescribeGroups:                        {perCoordinator, 16, 16, resent, 0},
	kmsg.ListGroups:                            {everywhere, 14, 14, resent, 0},
	kmsg.CreateTopics:                          {atController, 41, 7, notResent, 29},
	kmsg.DeleteTopics:                          {atController, 41, 7, notResent, 29},
	kmsg.DeleteRecords:                         {perPartition, 6, 7, resent, 29},
	kmsg.InitProducerID:                        {atCoordinator, 16, 16, notResent, 53},
	kmsg.OffsetForLeaderEpoch:                  {perPartition, 6, 6, resent, 0},
	kmsg.AddPartitionsToTxn:                    {atCoordinator, 16, 16, resent, 53},
	kmsg.AddOffsetsToTxn:                       {atCoordinator, 16, 16, resent, 53},
	kmsg.EndTxn:                                {atCoordinator, 16, 16, resent, 53},
	kmsg.WriteTxnMarkers:                       {perPartition, 6, 7, notResent, 31},
	kmsg.TxnOffsetCommit:                       {atCoordinator, 16, 16, resent, 53},
	kmsg.DescribeACLs:                          {anywhere, 7, 7, resent, 0},
	kmsg.CreateACLs:                            {anywhere, 7, 7, resent, 31},
	kmsg.DeleteACLs:                            {anywhere, 7, 7, notResent, 31},
	kmsg.DescribeConfigs:                       {anywhere, 7, 7, resent, 0},
	kmsg.AlterConfigs:                          {anywhere, 7, 7, resent, 29},
	kmsg.DescribeLogDirs:                       {everywhere, 56, 56, resent, 0},
	kmsg.CreatePartitions:                      {atController, 41, 7, notResent, 29},
	kmsg.CreateDelegationToken:                 {anywhere, 7, 7, notResent, 65},
	kmsg.RenewDelegationToken:                  {anywhere, 7, 7, resent, 65},
	kmsg.ExpireDelegationToken:                 {anywhere, 7, 7, notResent, 65},
	kmsg.DescribeDelegationToken:               {anywhere, 7, 7, resent, 65},
	kmsg.DeleteGroups:                          {perCoordinator, 16, 7, notResent, 30},
	kmsg.ElectLeaders:                          {atController, 41, 7, notResent, 31},
	kmsg.IncrementalAlterConfigs:               {anywhere, 7, 7, resent, 29},
	kmsg.ListPartitionReassignments:            {atController, 41, 41, resent, 0},
	kmsg.OffsetDelete:                          {atCoordinator, 16, 16, resent, 30},
	kmsg.DescribeClientQuotas:                  {anywhere, 7, 7, resent, 0},
	kmsg.AlterClientQuotas:                     {anywhere, 7, 7, resent, 31},
	kmsg.DescribeUserSCRAMCredentials:          {anywhere, 7, 7, resent, 0},
	kmsg.AlterUserSCRAMCredentials:             {atController, 41, 7, notResent, 31},
	kmsg.UpdateFeatures:                        {atController, 41, 7, notResent, 31},
	kmsg.DescribeCluster:                       {anywhere, 7, 7, resent, 0},
	kmsg.DescribeProducers:                     {perPartition, 6, 6, resent, 0},
	kmsg.DescribeTransactions:                  {perCoordinator, 16, 16, resent, 0},
	kmsg.ListTransactions:                      {everywhere, 14, 14, resent, 0},
	kmsg.ConsumerGroupHeartbeat:                {atCoordinator, 16, 16, notResent, 0},
	kmsg.ConsumerGroupDescribe:                 {perCoordinator, 16, 16, resent, 0},
	kmsg.GetTelemetrySubscriptions:             {anywhere, 89, 89, notResent, 0},
	kmsg.PushTelemetry:                         {anywhere, 117, 117, notResent, 0},
	kmsg.ListConfigResources:                   {anywhere, 7, 7, resent, 0},
	kmsg.DescribeTopicPartitions:               {anywhere, closes, closes, resent, 0},
	kmsg.ShareGroupHeartbeat:                   {atCoordinator, 16, 16, notResent, 0},
	kmsg.ShareGroupDescribe:                    {perCoordinator, 16, 16, resent, 0},
	kmsg.StreamsGroupHeartbeat:                 {atCoordinator, 16, 16, notResent, 0},
	kmsg.StreamsGroupDescribe:                  {perCoordinator, 16, 16, resent, 0},
	kmsg.DescribeShareGroupOffsets:             {perCoordinator, 16, 16, resent, 0},
	kmsg.AlterShareGroupOffsets:                {atCoordinator, 16, 7, notResent, 30},
	kmsg.DeleteShareGroupOffsets:               {atCoordinator, 16, 7, notResent, 30},
	kmsg.StreamsGroupTopologyDescriptionUpdate: {atCoordinator, 16, 16, notResent, 0},
	kmsg.DescribeQuorum:                        {anywhere, 7, 7, resent, 0},
	kmsg.AddRaftVoter:                          {atController, 41, 7, notResent, 31},
	kmsg.RemoveRaftVoter:                       {atController, 41, 7, notResent, 31},
	kmsg.UnregisterBroker:                      {atController, 41, 7, notResent, 31},
	kmsg.UnregisterController:                  {atController, 41, 7, notResent, 31},
	kmsg.AlterPartitionAssignments:             {atController, 41, 7, notResent, 31},
	kmsg.AlterReplicaLogDirs:                   {atMeant, 9, 7, resent, 31},
	kmsg.InitializeShareGroupState:             {atMeant, 16, 7, notResent, 31},
	kmsg.ReadShareGroupState:                   {atMeant, 16, 7, notResent, 31},
	kmsg.WriteShareGroupState:                  {atMeant, 16, 7, notResent, 31},
	kmsg.DeleteShareGroupState:                 {atMeant, 16, 7, notResent, 31},
	kmsg.ReadShareGroupStateSummary:            {atMeant, 16, 16, resent, 0},
}

// eachAPI runs a test for each API and version. An API's versions share a
// cluster, and each has a client of its own.
func eachAPI(t *testing.T, test func(t *testing.T, f *fixture, req kmsg.Request, want expectation)) {
	t.Helper()
	for _, key := range slices.Sorted(maps.Keys(expectations)) {
		t.Run(key.Name(), func(t *testing.T) {
			t.Parallel()
			run(t, func(t *testing.T, f *fixture) {
				for _, version := range versions(key) {
					want := expectations[key]
					if key == kmsg.OffsetFetch && version < 8 {
						want.landing = atCoordinator
					}
					if key == kmsg.LeaveGroup && version < 3 {
						want.readOnly = 0
					}
					f.ForgetCalls()
					if test(t, f, f.sample(key, version), want); t.Failed() {
						t.Fatalf("in version %d", version)
					}
				}
			})
		})
	}
}

// connect returns a client of a new Culvert that is offered the request's API.
func (f *fixture) connect(options kafka.Options, req kmsg.Request) *kafkatest.Client {
	if api.Lookup(req.Key()).Physical {
		return f.Proxy(options).ConnectFor(f.Brokers[1].ID)
	}
	return f.Proxy(options).Connect()
}

// arrivals returns the client's requests that reached a broker, without the
// lookups that Culvert makes.
func (f *fixture) arrivals(req kmsg.Request) []*kafkatest.Call {
	return slices.DeleteFunc(f.Calls(kmsg.Key(req.Key())), func(call *kafkatest.Call) bool { return call.ClientID != kafkatest.DefaultClientID })
}

// subjects returns the positions of the partitions or keys that a message names.
func (f *fixture) subjects(message any, by landing) []string {
	if by == perPartition {
		return values(message, "Partition", "Partitions")
	}
	var positions []string
	for _, key := range values(message, keyFields...) {
		positions = append(positions, strconv.Itoa(slices.Index(f.keys, key)))
	}
	return positions
}

func (f *fixture) checkMerged(t *testing.T, resp kmsg.Response, by landing) {
	t.Helper()
	if by >= perPartition {
		equal(t, "answered", f.subjects(resp, by), []string{"0", "1", "2"})
	}
	if by == perPartition {
		equal(t, "topics", values(resp, "Topic"), []string{f.topic.Name})
	}
}

func TestEveryPlanIsInTheTable(t *testing.T) {
	for _, d := range api.Descriptors() {
		_, listed := expectations[kmsg.Key(d.Key)]
		if planned := d.Plan != nil && d.Key != kmsg.Produce.Int16(); planned != listed {
			t.Errorf("%s: has a plan: %v, has expectations: %v", kmsg.NameForKey(d.Key), planned, listed)
		}
	}
}

func TestFirstRequestLandsRight(t *testing.T) {
	eachAPI(t, func(t *testing.T, f *fixture, req kmsg.Request, want expectation) {
		resp := f.connect(kafka.Options{}, req).Do(req)

		var brokers []int
		for _, call := range f.arrivals(req) {
			at := slices.Index(f.Brokers, call.Broker)
			brokers = append(brokers, at)
			equal(t, "version", call.Request.GetVersion(), req.GetVersion())
			if want.landing >= perPartition {
				equal(t, fmt.Sprint("asked of ", call.Broker), f.subjects(call.Request, want.landing), []string{strconv.Itoa(at)})
			} else {
				equal(t, "body", call.Request.AppendTo(nil), req.AppendTo(nil))
			}
		}
		switch slices.Sort(brokers); want.landing {
		case anywhere:
			equal(t, "arrivals", len(brokers), 1)
		case atController:
			equal(t, "brokers", brokers, []int{2})
		case atCoordinator, atMeant:
			equal(t, "brokers", brokers, []int{1})
		default:
			equal(t, "brokers", brokers, []int{0, 1, 2})
		}
		f.checkMerged(t, resp, want.landing)
		if codes := errorCodes(resp); slices.ContainsFunc(codes, func(code int16) bool { return slices.Contains([]int16{5, 6, 7, 14, 15, 16, 41}, code) }) {
			t.Errorf("got the codes %v from a stable cluster", codes)
		}
	})
}

func (f *fixture) checkFailure(t *testing.T, client *kafkatest.Client, req kmsg.Request, by landing, code int16) {
	t.Helper()
	if code == closes {
		client.Send(req)
		equal(t, "closed", client.ClosedWithin(5*time.Minute), true)
		return
	}
	resp := client.Do(req)
	equal(t, "codes", errorCodes(resp), []int16{code})
	f.checkMerged(t, resp, by)
}

func TestStoppedCluster(t *testing.T) {
	eachAPI(t, func(t *testing.T, f *fixture, req kmsg.Request, want expectation) {
		client := f.connect(kafka.Options{}, req)
		client.Do(f.topic.Metadata())
		for _, b := range f.Brokers {
			b.Stop()
			defer b.Start()
		}
		time.Sleep(time.Second)
		f.checkFailure(t, client, req, want.landing, want.unsent)
	})
}

func TestLostAnswers(t *testing.T) {
	eachAPI(t, func(t *testing.T, f *fixture, req kmsg.Request, want expectation) {
		client := f.connect(kafka.Options{}, req)
		defer f.Intercept(kmsg.Key(req.Key()), func(call *kafkatest.Call) kmsg.Response {
			if call.ClientID == kafkatest.DefaultClientID {
				return nil
			}
			return call.Execute()
		})()
		f.checkFailure(t, client, req, want.landing, want.ambiguous)
		parts := 1
		if want.landing >= everywhere {
			parts = 3
		}
		equal(t, "resent", len(f.arrivals(req)) > parts, want.resent)
	})
}

func TestReadOnly(t *testing.T) {
	eachAPI(t, func(t *testing.T, f *fixture, req kmsg.Request, want expectation) {
		client := f.connect(kafka.Options{Filters: filter.Options{ReadOnly: true}}, req)
		if want.readOnly == 0 {
			client.Do(req)
		} else {
			f.checkFailure(t, client, req, want.landing, want.readOnly)
		}
		equal(t, "reached a broker", len(f.arrivals(req)) > 0, want.readOnly == 0)
		equal(t, "codes of the next request", errorCodes(client.Do(f.topic.ListOffsets(0))), nil)
	})
}
