package kafka_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka"
	"culvert/internal/kafka/filter"
	"culvert/internal/kafka/kafkatest"
	"culvert/internal/observe"
	"culvert/internal/rule"
)

const (
	leaderNotAvailable = 5
	topicDenied        = 29
)

// rehearse plays a test on a Culvert with rules, which reload replaces.
func rehearse(t *testing.T, test func(s *stage, reload func(rules ...string))) {
	t.Helper()
	prepare(t, func(s *stage) {
		live := new(rule.Live)
		s.start(kafka.Options{Filters: filter.Options{Rules: live}})
		test(s, func(rules ...string) { live.Replace(s.Rules(rules...)) })
	})
}

func (s *stage) wantFaults(kind observe.FaultKind, want uint64) {
	s.Helper()
	synctest.Wait()
	if counts := s.proxy.Options.Observer.FaultCounts(); counts[kind] != want || counts[observe.Surfaced] != 0 {
		s.Errorf("%d faults are %v, want %d, and %d have surfaced", counts[kind], kind, want, counts[observe.Surfaced])
	}
}

func (s *stage) takes(want time.Duration, do func()) {
	s.Helper()
	if took := timed(do); took < want || took > want+atOnce {
		s.Errorf("took %v, want %v", took, want)
	}
}

func TestAnErrorStrikesOnlyTheMatchingPartitions(t *testing.T) {
	each(t, map[string]int16{"by name": 11, "by id": 13}, func(t *testing.T, version int16) {
		rehearse(t, func(s *stage, reload func(...string)) {
			reload(fmt.Sprintf("api=produce topic=orders broker=%d error=not_enough_replicas", s.topic.Leader(1).ID))
			s.wantCodes(s.client.Do(kafkatest.V(version, s.topic.Write("a", 0, 1, 2, 4))), codes{0: 0, 1: notEnoughReplicas, 2: 0, 4: notEnoughReplicas})
			s.wantCodes(s.client.Do(kafkatest.V(version, s.topic.Write("b", 1))), codes{1: notEnoughReplicas})
			s.wantOK(s.client.Do(s.topic.ListOffsets(1)), 1)
			reload()
			s.wantOK(s.client.Do(s.topic.Write("c", 0, 1)), 0, 1)
			s.wantStored(0, "a", "c")
			s.wantStored(1, "c")
			s.wantFaults(observe.Rehearsed, 2)
		})
	})
}

func TestALostAnswerIsAStoredWrite(t *testing.T) {
	rehearse(t, func(s *stage, reload func(...string)) {
		reload("api=Produce lose-answer times=1")
		s.client.Send(s.topic.ListOffsets(0), s.topic.Write("a", 0))
		s.wantOK(s.client.Receive(), 0)
		if !s.client.ClosedWithin(atOnce) {
			s.Fatal("the connection is open")
		}
		s.wantOK(s.proxy.Connect().Do(s.topic.Write("a", 0)), 0)
		s.wantStored(0, "a", "a")
		s.wantFaults(observe.Rehearsed, 1)
	})
}

func TestACloseComesBeforeTheWrite(t *testing.T) {
	rehearse(t, func(s *stage, reload func(...string)) {
		reload("client-id=test* topic=orders close")
		s.client.Send(s.topic.Write("a", 0))
		if !s.client.ClosedWithin(atOnce) {
			s.Fatal("the connection is open")
		}
		other := s.proxy.Connect()
		other.ID = "bystander"
		s.wantOK(other.Do(s.topic.Write("b", 0)), 0)
		s.wantStored(0, "b")
		s.wantFaults(observe.Rehearsed, 1)
	})
}

func TestASilenceLastsAsLongAsItsRule(t *testing.T) {
	rehearse(t, func(s *stage, reload func(...string)) {
		reload("api=Produce silence for=1h")
		s.client.Send(s.topic.Write("a", 0), s.topic.Metadata())
		leaver := s.proxy.Connect()
		leaver.Send(s.topic.Write("a", 0))
		leaver.Close()
		if s.client.ClosedWithin(59*time.Minute) || s.proxy.Options.Observer.Traffic().Open != 1 {
			s.Fatal("the silent connection was closed, or the one that left was kept")
		}
		if !s.client.ClosedWithin(time.Minute + time.Second) {
			s.Fatal("the connection outlasts its rule")
		}
		s.wantOK(s.proxy.Connect().Do(s.topic.Write("b", 0)), 0)
		s.wantStored(0, "b")
	})
}

func TestADelayHoldsBackWhatIsBehindItAndNoOtherClient(t *testing.T) {
	rehearse(t, func(s *stage, reload func(...string)) {
		s.warm()
		reload("api=Produce delay=5s")
		s.takes(5*time.Second, func() {
			s.client.Send(s.topic.Write("a", 0), s.topic.ListOffsets(0))
			s.within(atOnce, "another client's request", func() { s.wantOK(s.proxy.Connect().Do(s.topic.ListOffsets(0)), 0) })
			s.wantStored(0)
			s.wantOK(s.client.Receive(), 0)
			s.wantOK(s.client.Receive(), 0)
		})
		s.wantStored(0, "a")

		reload("delay=10m")
		s.client.Send(s.topic.Metadata())
		synctest.Wait()
		s.within(2*time.Second, "a stop", s.proxy.Close)
	})
}

func TestAThrottleIsToldAndEnforced(t *testing.T) {
	rehearse(t, func(s *stage, reload func(...string)) {
		s.warm()
		s.topic.Append(0, "a")
		for _, req := range []kmsg.Request{s.topic.Write("b", 0), s.topic.Fetch(offsets{0: 0}), s.topic.Metadata()} {
			reload("throttle=2s times=1 api=" + kmsg.NameForKey(req.Key()))
			s.takes(0, func() {
				if millis, _ := s.client.Do(req).(kmsg.ThrottleResponse).Throttle(); millis != 2000 {
					s.Errorf("%T: a throttle of %d ms", req, millis)
				}
			})
			s.takes(2*time.Second, func() { s.client.Do(s.topic.ListOffsets(0)) })
		}
	})
}

func TestABrokerLooksDownToTheMatchingClients(t *testing.T) {
	rehearse(t, func(s *stage, reload func(...string)) {
		down := s.topic.Leader(1)
		group := s.KeyOn(down, "group")
		reload(fmt.Sprintf("client-id=tester broker=%d down for=1m", down.ID))
		client := s.proxy.ConnectJava()
		s.topic.Append(0, "a")
		s.wantCodes(client.Do(s.topic.Write("b", 1, 2)), codes{1: notLeader, 2: 0})
		s.wantCodes(client.Do(s.topic.Fetch(offsets{0: 0, 1: 0})), codes{0: 0, 1: notLeader})
		s.wantCodes(client.Do(s.topic.ListOffsets(0, 1)), codes{0: 0, 1: notLeader})
		s.wantCodes(client.Do(s.topic.Commit(group, offsets{0: 1})), codes{0: notCoordinator})
		listed := kafkatest.Ask[*kmsg.MetadataResponse](client, s.topic.Metadata())
		s.wantCodes(listed, codes{0: 0, 1: leaderNotAvailable, 2: 0, 3: 0, 4: leaderNotAvailable, 5: 0})
		if len(listed.Brokers) != 2 || slices.ContainsFunc(listed.Brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == down.ID }) {
			s.Errorf("the brokers are %v", listed.Brokers)
		}

		s.client.ID = "bystander"
		s.wantOK(s.client.Do(s.topic.Write("c", 1)), 1)
		time.Sleep(time.Minute)
		s.wantOK(client.Do(s.topic.Write("d", 1)), 1)
		s.wantStored(1, "c", "d")
		s.wantNoBrokerDown()
	})
}

func TestASeedRepeatsItsLuckAndAReloadKeepsAnUnchangedRule(t *testing.T) {
	luck := func(seed int, reloads bool) (pattern string) {
		rehearse(t, func(s *stage, reload func(...string)) {
			chancy := fmt.Sprint("api=ListOffsets error=OFFSET_OUT_OF_RANGE probability=25% after=10s seed=", seed)
			reload(chancy)
			s.wantOK(s.client.Do(s.topic.ListOffsets(0)), 0)
			time.Sleep(10 * time.Second)
			for range 200 {
				if reloads {
					reload("api=DeleteTopics deny", chancy)
				}
				pattern += fmt.Sprint(kafkatest.Codes(s.client.Do(s.topic.ListOffsets(0)))[0])
			}
		})
		return pattern
	}
	first := luck(7, false)
	if hits := strings.Count(first, "1"); hits < 30 || hits > 70 || first != luck(7, true) || first == luck(8, false) {
		t.Errorf("%d hits in %s", hits, first)
	}
}

func TestADenialReachesAFetchSessionThatNamesNothing(t *testing.T) {
	each(t, map[string]int16{"by name": 12, "by id": 17}, func(t *testing.T, version int16) {
		rehearse(t, func(s *stage, reload func(...string)) {
			consumer := s.sessionConsumer(version)
			consumer.position = offsets{0: 0}
			s.wantOK(consumer.fetch(), 0)
			s.wantOK(consumer.fetch())
			reload("topic=orders deny")
			s.topic.Append(0, "secret")
			synctest.Wait()
			s.wantCodes(consumer.fetch(), codes{0: topicDenied})
			s.wantCodes(consumer.fetch(), codes{0: topicDenied})
			if consumer.position[0] != 0 {
				s.Fatal("a denied record was read")
			}
			reload()
			s.wantOK(consumer.fetch(), 0)
			if consumer.position[0] != 1 {
				s.Error("the record was lost with the rule")
			}
			s.wantFaults(observe.Denied, 2)
		})
	})
}

func TestADeniedTopicIsNeitherListedNorCreatedNorDeleted(t *testing.T) {
	rehearse(t, func(s *stage, reload func(...string)) {
		secret := s.CreateTopic("secret", 1)
		s.CreateTopic("scratch", 1)
		reload("source=10.3.0.0/16 allow", "client-id=admin topic=* allow", "topic=secret* deny")
		topics := func(req *kmsg.MetadataRequest) (listed []string) {
			for _, topic := range kafkatest.Ask[*kmsg.MetadataResponse](s.client, req).Topics {
				listed = append(listed, fmt.Sprint(*topic.Topic, " ", topic.ErrorCode, " ", len(topic.Partitions)))
			}
			return slices.Sorted(slices.Values(listed))
		}
		want := func(got []string, want ...string) {
			s.Helper()
			if !slices.Equal(got, want) {
				s.Errorf("got %q, want %q", got, want)
			}
		}
		want(topics(&kmsg.MetadataRequest{Version: 12}), "orders 0 6", "scratch 0 1")
		want(topics(&kmsg.MetadataRequest{Version: 0, Topics: []kmsg.MetadataRequestTopic{{Topic: new("secret")}}}), "secret 29 0")
		s.ForgetCalls()
		want(topics(&kmsg.MetadataRequest{Version: 12, AllowAutoTopicCreation: true, Topics: []kmsg.MetadataRequestTopic{{Topic: new("secret-2")}, {Topic: new("orders")}}}),
			"orders 0 6", "secret-2 29 0")
		if asked := s.Calls(kmsg.Metadata)[0].Request.(*kmsg.MetadataRequest).Topics; len(asked) != 1 {
			s.Errorf("the broker was asked for %d topics", len(asked))
		}

		deleted := kafkatest.Ask[*kmsg.DeleteTopicsResponse](s.client, &kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{
			{TopicID: secret.ID}, {Topic: new("scratch")}, {TopicID: [16]byte{9}},
		}})
		var outcomes []string
		for _, topic := range deleted.Topics {
			outcomes = append(outcomes, fmt.Sprint(topic.ErrorCode))
		}
		want(outcomes, "0", "29", "100")
		s.client.ID = "admin"
		want(topics(&kmsg.MetadataRequest{Version: 12}), "orders 0 6", "secret 0 1")
	})
}

func TestEachRequestReachesTheAccessLogWithItsNames(t *testing.T) {
	rehearse(t, func(s *stage, reload func(...string)) {
		var lines []string
		var in, out int
		observer := s.proxy.Options.Observer
		observer.SetUsage(observe.UsageOptions{Topic: true, MaxSeries: 10})
		observer.SetAccessLog(func(a *observe.Access) {
			lines = append(lines, fmt.Sprintf("%s %v %v %d %s %t %s", a.API, a.Topics, a.Groups, len(a.Brokers), a.Outcome, a.Change, a.Rule))
			in, out = in+a.BytesIn, out+a.BytesOut
		})
		reload("api=DeleteTopics deny", "api=ListOffsets lose-answer")
		s.client.Do(kafkatest.V(13, s.topic.Write("a", 0, 1)))
		consumer := s.sessionConsumer(17)
		consumer.position = offsets{0: 0}
		consumer.fetch()
		consumer.fetch()
		consumer.fetch()
		s.client.Do(s.topic.Commit("billing", offsets{0: 1}))
		s.client.Do(&kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{"orders"}})
		s.client.Send(s.topic.ListOffsets(0))
		s.client.ClosedWithin(atOnce)
		synctest.Wait()
		const fetch = "Fetch [orders] [] 1 ok false "
		want := []string{
			"Produce [orders] [] 2 ok false ", fetch, fetch, fetch, "OffsetCommit [orders] [billing] 1 ok true ",
			"DeleteTopics [orders] [] 0 TOPIC_AUTHORIZATION_FAILED true api=DeleteTopics deny",
			"ListOffsets [orders] [] 1 closed false api=ListOffsets lose-answer",
		}
		if traffic := observer.Traffic(); !slices.Equal(lines, want) || in != int(traffic.BytesIn) || out != int(traffic.BytesOut) {
			s.Errorf("%d and %d bytes of %+v in\n%s", in, out, traffic, strings.Join(lines, "\n"))
		}
		batch, usage := uint64(len(kafkatest.Batch("a"))), observer.Usage()
		if !slices.ContainsFunc(usage, func(u observe.Usage) bool {
			return u.Topic == "orders" && u.RecordBytesIn == 2*batch && u.RecordBytesOut == batch && u.Errors == 1
		}) {
			s.Errorf("batches of %d bytes gave %+v", batch, usage)
		}
	})
}
