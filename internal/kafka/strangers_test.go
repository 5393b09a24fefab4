package kafka_test

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"culvert/internal/kafka"
	"culvert/internal/kafka/auth"
	"culvert/internal/kafka/kafkatest"
)

// wantNoWrites checks that no record and no commit has reached the broker.
func (s *stage) wantNoWrites(b *kafkatest.Broker) {
	s.Helper()
	if calls := b.Calls(kmsg.Produce, kmsg.OffsetCommit); len(calls) > 0 {
		s.Errorf("%d writes reached %v, which belongs to another cluster", len(calls), b)
	}
}

func TestNothingIsWrittenToAStrangerAtABrokersAddress(t *testing.T) {
	eachView(t, func(s *stage) {
		s.warm()
		stranger := s.Brokers[0]
		leave := stranger.Estrange("theirs")
		time.Sleep(time.Millisecond)
		for _, client := range []*kafkatest.Client{s.client, s.proxy.Connect()} {
			s.wantCodes(client.Do(s.topic.Write("a", 0, 1)), codes{0: notLeader, 1: 0})
			s.wantCodes(client.Do(s.topic.Commit(s.KeyOn(stranger, "readers"), offsets{0: 1})), codes{0: notCoordinator})
		}
		s.wantNoWrites(stranger)
		if len(s.logged("theirs")) == 0 {
			s.Error("the log does not name the other cluster")
		}

		leave()
		time.Sleep(7 * time.Second)
		s.wantOK(s.client.Do(s.topic.Write("b", 0)), 0)
	})
}

func TestAClusterThatReplacesOursServesOnlyNewClients(t *testing.T) {
	eachView(t, func(s *stage) {
		s.warm()
		for _, b := range s.Brokers {
			b.Estrange("theirs")
		}
		time.Sleep(time.Millisecond)
		if response, err := s.client.TryDo(s.topic.Write("a", 0, 1, 2)); err == nil {
			s.wantCodes(response, codes{0: notLeader, 1: notLeader, 2: notLeader})
		}
		if !s.client.ClosedWithin(10 * time.Second) {
			s.Error("a client of the old cluster is still connected")
		}
		for _, b := range s.Brokers {
			s.wantNoWrites(b)
		}

		newcomer := s.proxy.Connect()
		if id := kafkatest.Ask[*kmsg.MetadataResponse](newcomer, s.topic.Metadata()).ClusterID; *id != "theirs" {
			s.Errorf("a new client is told of cluster %s", *id)
		}
		s.wantOK(newcomer.Do(s.topic.Write("b", 0, 1, 2)), 0, 1, 2)
	})
}

func TestAPinnedClusterIDAdmitsNoOther(t *testing.T) {
	each(t, map[string]bool{"from the start": true, "later": false}, func(t *testing.T, fromTheStart bool) {
		prepare(t, func(s *stage) {
			options := kafka.Options{ClusterID: kafkatest.ClusterID}
			if !fromTheStart {
				s.start(options)
				s.warm()
			}
			for _, b := range s.Brokers {
				b.Estrange("theirs")
			}
			if fromTheStart {
				s.start(options)
			}
			time.Sleep(time.Minute)
			if response, err := s.proxy.Connect().TryDo(s.topic.Write("a", 0, 1, 2)); err == nil {
				s.wantCodes(response, codes{0: notLeader, 1: notLeader, 2: notLeader})
			}
			for _, b := range s.Brokers {
				s.wantNoWrites(b)
			}
		})
	})
}

// A leader that is cut off from the controller goes on acknowledging writes with acks=1.
func TestAFencedLeaderGetsNoWriteFromAClientThatKnowsBetter(t *testing.T) {
	play(t, func(s *stage) {
		s.warm()
		s.topic.Move(0, s.Brokers[1])
		time.Sleep(10 * time.Second)
		s.wantOK(s.proxy.ConnectFor(s.Brokers[1].ID).Do(withAcks(1, s.topic.Write("a", 0))), 0)
		if sent := len(s.Brokers[0].Calls(kmsg.Produce)); sent > 0 {
			s.Errorf("%d writes went to the old leader", sent)
		}
	})
}

func TestAStrangerThatSeemsToConfirmOurClusterGetsNoWrite(t *testing.T) {
	eachView(t, func(s *stage) {
		s.warm()
		stranger := s.Brokers[0]
		stranger.Estrange("theirs")
		stranger.Intercept(kmsg.ApiVersions, func(call *kafkatest.Call) kmsg.Response {
			asked := call.Request.(*kmsg.ApiVersionsRequest)
			asked.ClusterID, asked.NodeID = nil, -1 // Kafka looks at neither before a login.
			return call.Execute()
		})
		time.Sleep(time.Millisecond)
		s.wantCodes(s.client.Do(s.topic.Write("a", 0, 1)), codes{0: notLeader, 1: 0})
		s.wantNoWrites(stranger)
	})
}

func TestOnlyABrokerThatCannotConfirmItsClusterIsAskedForIt(t *testing.T) {
	old := kversion.Tip()
	old.SetMaxKeyVersion(kmsg.ApiVersions.Int16(), 4)
	for name, row := range map[string]struct {
		cluster []kfake.Opt
		own     *auth.Credential
		pause   time.Duration
		checks  int
	}{
		"it can":                        {},
		"it was last asked a while ago": {pause: time.Second, checks: 1},
		"it is too old":                 {cluster: []kfake.Opt{kfake.MaxVersions(old)}, checks: 1},
		"it needs a login":              {cluster: []kfake.Opt{kfake.EnableSASL(), kfake.Superuser(auth.Plain, "u", "p")}, own: auth.Password(auth.Plain, "u", "p"), checks: 1},
	} {
		t.Run(name, func(t *testing.T) {
			kafkatest.Run(t, func(t *testing.T, c *kafkatest.Cluster) {
				topic, proxy := c.CreateTopic("orders", 3), c.Proxy(kafka.Options{Auth: auth.Options{Own: row.own}})
				proxy.Connect().Do(topic.Write("a", 0, 1, 2))
				time.Sleep(row.pause)
				c.ForgetCalls()
				proxy.Connect().Do(topic.Write("b", 0))
				checks := slices.DeleteFunc(c.Calls(kmsg.Metadata), func(call *kafkatest.Call) bool { return call.ClientID != "culvert-check" })
				if len(checks) != row.checks || len(c.Calls(kmsg.Produce)) != 1 {
					t.Errorf("%d checks came before %d writes", len(checks), len(c.Calls(kmsg.Produce)))
				}
			}, row.cluster...)
		})
	}
}
