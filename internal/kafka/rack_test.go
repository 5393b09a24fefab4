package kafka_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka"
	"culvert/internal/kafka/kafkatest"
)

const nearRack = "near"

// preferSecondBroker makes the second broker a replica of partition 0, and has
// the leader send to it, without records, the consumers that the selector picks.
func (s *stage) preferSecondBroker(selects func(rack string) bool) (leader, follower *kafkatest.Broker) {
	leader, follower = s.Brokers[0], s.Brokers[1]
	s.Fake.SetFollowers(s.topic.Name, 0, []int32{follower.ID})
	leader.Intercept(kmsg.Fetch, func(call *call) kmsg.Response {
		request := call.Request.(*kmsg.FetchRequest)
		if request.Version < 11 || !selects(request.Rack) {
			return call.Execute()
		}
		request.MaxWaitMillis = 0
		response := call.Execute().(*kmsg.FetchResponse)
		partition := &response.Topics[0].Partitions[0]
		partition.RecordBatches, partition.PreferredReadReplica = []byte{}, follower.ID
		return response
	})
	return leader, follower
}

func inNearRack(rack string) bool { return rack == nearRack }

// wantReadFrom checks that records of partition 0 come without an error, and in the end from b alone.
func (s *stage) wantReadFrom(b *kafkatest.Broker, position offsets, edit func(*kmsg.FetchRequest)) {
	s.Helper()
	for range 5 {
		s.ForgetCalls()
		s.topic.Append(0, "a")
		for end, deadline := position[0]+1, time.Now().Add(6*time.Second); position[0] < end; {
			request := s.topic.Fetch(position)
			edit(request)
			response := s.client.Do(request)
			s.wantOK(response, 0)
			if position.Advance(response); fetched(response)[0].PreferredReadReplica != -1 || time.Now().After(deadline) {
				s.Fatalf("at offset %d, got %+v", position[0], fetched(response)[0])
			}
		}
	}
	if all, own := len(s.Calls(kmsg.Fetch)), len(b.Calls(kmsg.Fetch)); own == 0 || own != all {
		s.Errorf("%d of %d fetches went to %v", own, all, b)
	}
}

func unchanged(*kmsg.FetchRequest) {}

func TestFetchesGoToTheReplicaInCulvertsRack(t *testing.T) {
	each(t, map[string]func(*kmsg.FetchRequest){
		"client without a rack":   unchanged,
		"client in another rack":  func(r *kmsg.FetchRequest) { r.Rack = "far" },
		"client too old for rack": func(r *kmsg.FetchRequest) { r.Version = 4 },
		"client that uses ids":    func(r *kmsg.FetchRequest) { r.Version = 17 },
	}, func(t *testing.T, edit func(*kmsg.FetchRequest)) {
		prepare(t, func(s *stage) {
			_, follower := s.preferSecondBroker(inNearRack)
			s.start(kafka.Options{Rack: nearRack})
			s.wantReadFrom(follower, offsets{0: 0}, edit)
			s.wantOK(s.client.Do(s.topic.Write("a", 0)), 0) // writes stay with the leader
		})
	})
}

func TestAClientsRackIsHonoured(t *testing.T) {
	eachView(t, func(s *stage) {
		_, follower := s.preferSecondBroker(inNearRack)
		s.wantReadFrom(follower, offsets{0: 0}, func(r *kmsg.FetchRequest) { r.Rack = nearRack })
	})
}

func TestARedirectThatNobodyAskedForIsFollowed(t *testing.T) {
	play(t, func(s *stage) {
		_, follower := s.preferSecondBroker(func(string) bool { return true })
		s.wantReadFrom(follower, offsets{0: 0}, unchanged)
	})
}

func TestFetchesReturnToTheLeaderWhenTheReplicaFails(t *testing.T) {
	each(t, map[string]func(*stage){
		"stopped":             func(s *stage) { s.Brokers[1].Stop() },
		"frozen":              func(s *stage) { s.Brokers[1].Endpoint().Freeze() },
		"no replica any more": func(s *stage) { s.Fake.SetFollowers(s.topic.Name, 0, nil) },
		"behind": func(s *stage) {
			s.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Nodes: []int32{s.Brokers[1].ID}, Err: kerr.OffsetOutOfRange, Count: -1})
		},
	}, func(t *testing.T, fail func(*stage)) {
		prepare(t, func(s *stage) {
			// The leader takes a while to notice, and redirects until then.
			noticed := time.Now().Add(time.Second)
			leader, follower := s.preferSecondBroker(func(rack string) bool { return inNearRack(rack) && time.Now().Before(noticed) })
			s.start(kafka.Options{Rack: nearRack})
			position := offsets{0: 0}
			s.wantReadFrom(follower, position, unchanged)
			fail(s)
			s.wantReadFrom(leader, position, unchanged)
		})
	})
}

func TestTheLeaderIsAskedAgainAfterALease(t *testing.T) {
	prepare(t, func(s *stage) {
		reassigned := time.Now().Add(time.Second)
		leader, follower := s.preferSecondBroker(func(string) bool { return time.Now().Before(reassigned) })
		s.start(kafka.Options{Rack: nearRack})
		position := offsets{0: 0}
		s.wantReadFrom(follower, position, unchanged)
		for time.Since(reassigned) < 6*time.Minute {
			s.idle(position)
		}
		s.wantReadFrom(leader, position, unchanged)
	})
}
