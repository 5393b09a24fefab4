package kafka_test

import (
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka"
	"culvert/internal/kafka/kafkatest"
	"culvert/internal/kafka/wire"
	"culvert/internal/memory"
)

// The sizes are an eighth of the default budget and of requests of 1 MiB.
const (
	smallBudget, smallShare = memory.DefaultBytes / 8, 16 << 10
	largeBytes              = 128 << 10
)

// crowd starts Culvert with a small budget, and its neighbours.
func (s *stage) crowd() *kafkatest.Neighbours {
	s.proxy = s.Proxy(kafka.Options{Budgets: memory.NewBudgets(smallBudget)})
	s.Net.At(s.proxy.Address).SetBufferBytes(4 << 10)
	for _, b := range s.Brokers {
		b.Endpoint().SetBufferBytes(4 << 10)
	}
	s.client = s.proxy.Connect()
	neighbours := s.proxy.Neighbours(largeBytes)
	s.client.Do(&kmsg.MetadataRequest{Version: 1})
	return neighbours
}

// roundTrip writes a record to a healthy broker and reads it.
func (s *stage) roundTrip(position offsets, bytes int) {
	s.Helper()
	s.wantOK(s.client.Do(s.topic.Write(strings.Repeat("x", bytes), 2)), 2)
	s.consume(position, 1)
}

func TestNeighboursDelayNobody(t *testing.T) {
	var kinds []string
	prepare(t, func(s *stage) { kinds = slices.Sorted(maps.Keys(s.crowd().Kinds)) })
	mixes := map[string][]string{"all of them": kinds}
	for _, kind := range kinds {
		mixes[kind] = []string{kind}
	}
	each(t, mixes, func(t *testing.T, mix []string) {
		prepare(t, func(s *stage) {
			neighbours, count, position := s.crowd(), kafkatest.Many(200), offsets{2: 0}
			for i := range count {
				neighbours.Add(mix[i%len(mix)])
			}
			var peak int64
			for range 30 {
				time.Sleep(time.Second)
				peak = max(peak, s.proxy.BudgetUsed())
				s.within(atOnce, "a round trip", func() { s.roundTrip(position, 100_000/8) })
			}
			if most := int64(smallBudget + count*2*smallShare + 16*largeBytes); peak > most {
				s.Errorf("%d bytes were held, want at most %d", peak, most)
			}
			s.wantNoBrokerDown()
		})
	})
}

func TestASlowBrokersWritesLeaveRoomForALargeOneElsewhere(t *testing.T) {
	each(t, map[string]string{"large": "writes to a slow broker", "small": "writes to it in small pieces"}, func(t *testing.T, kind string) {
		prepare(t, func(s *stage) {
			neighbours := s.crowd()
			for range 150 {
				neighbours.Add(kind)
			}
			time.Sleep(5 * time.Second)
			if used := s.proxy.BudgetUsed(); used < smallBudget/5 {
				s.Fatalf("the neighbours hold only %d bytes", used)
			}
			s.within(atOnce, "a round trip", func() { s.roundTrip(offsets{2: 0}, 4*largeBytes) })
		})
	})
}

func TestMembersThatWaitForEachOtherHoldNoMemory(t *testing.T) {
	prepare(t, func(s *stage) {
		s.start(kafka.Options{Budgets: memory.NewBudgets(smallBudget)})
		const members = 100
		var arrived atomic.Int32
		complete := make(chan struct{})
		s.Intercept(kmsg.JoinGroup, func(call *call) kmsg.Response {
			if arrived.Add(1) == members && len(call.Request.(*kmsg.JoinGroupRequest).Protocols[0].Metadata) == largeBytes {
				close(complete)
			}
			select {
			case <-complete:
			case <-time.After(time.Minute):
			}
			return call.Request.ResponseKind()
		})
		join := joinGroup("group", time.Minute)
		join.Protocols[0].Metadata = make([]byte, largeBytes)
		s.within(time.Second, "the rebalance", func() { s.together(s.connectMany(members), join) })
	})
}

func TestHoardersMakeWayAndAreNamed(t *testing.T) {
	each(t, map[string]string{"upload": "sends a byte every 20 seconds", "download": "leaves records unread"}, func(t *testing.T, kind string) {
		prepare(t, func(s *stage) {
			neighbours := s.crowd()
			for range 160 {
				neighbours.Add(kind)
			}
			time.Sleep(time.Second)
			patience := map[bool]time.Duration{true: memory.Patience, false: memory.UploadPatience}[kind == "leaves records unread"]
			s.within(patience+2*time.Second, "a round trip", func() { s.roundTrip(offsets{2: 0}, 2*largeBytes) })
			time.Sleep(memory.Patience + 2*time.Second)
			if lines := s.logged(memory.ErrHoarding.Error()); len(lines) == 0 || !strings.Contains(lines[0], kafkatest.ClientIP) {
				s.Errorf("logged %q", lines)
			}
		})
	})
}

func TestMemoryIsNotHeldForNothing(t *testing.T) {
	const little = 16 << 10
	large := strings.Repeat("x", 1<<20)
	each(t, map[string]func(*stage){
		"a stored write behind a slow answer": func(s *stage) {
			s.Intercept(kmsg.ListOffsets, delay(20*time.Second))
			s.client.Send(s.topic.ListOffsets(0), s.topic.Write(large, 1))
		},
		"a client that left two Fetches": func(s *stage) {
			waiting := withWait(5*time.Minute, s.topic.Fetch(offsets{0: 0}))
			s.client.Send(waiting, waiting)
			s.client.Close()
			time.Sleep(8 * time.Second)
			if open := len(s.proxy.Upstream()); open > 0 {
				s.Errorf("%d connections to brokers are open", open)
			}
		},
		"a listener that stops with two Fetches queued": func(s *stage) {
			waiting := withWait(5*time.Minute, s.topic.Fetch(offsets{0: 0}))
			s.client.Send(waiting, waiting, waiting)
			synctest.Wait()
			s.proxy.Close()
		},
		"partitions that are no longer fetched": func(s *stage) {
			s.client.Do(s.CreateTopic("wide", 500).Fetch(firstOffsets(500)))
			time.Sleep(10 * time.Second)
		},
	}, func(t *testing.T, cause func(*stage)) {
		play(t, func(s *stage) {
			s.warm()
			cause(s)
			time.Sleep(time.Second)
			if used := s.proxy.BudgetUsed(); used > little {
				s.Errorf("%d bytes are held", used)
			}
		})
	})
}

func firstOffsets(partitions int32) offsets {
	position := offsets{}
	for p := range partitions {
		position[p] = 0
	}
	return position
}

func TestAWideFetchSessionIsShedWhenOthersNeedItsMemory(t *testing.T) {
	play(t, func(s *stage) {
		s.topic = s.CreateTopic("wide", 500)
		session, position := new(kafkatest.Session), s.topic.Start()
		session.Answered(s.client.Do(session.Fetch(s.topic, position)))
		time.Sleep(2 * time.Second)
		kept := s.proxy.BudgetUsed()

		var others memory.Hold
		s.proxy.Options.Budgets.NewAccount().Requests.Charge(&others, memory.DefaultBytes)
		defer others.Release()
		time.Sleep(2 * time.Second)
		if left := s.proxy.BudgetUsed() - memory.DefaultBytes; kept < 500*500 || left != 0 {
			s.Errorf("the session took %d bytes, and then %d", kept, left)
		}
		if code := kafkatest.Ask[*kmsg.FetchResponse](s.client, session.Fetch(s.topic, position)).ErrorCode; code != sessionNotFound {
			s.Errorf("the next Fetch got code %d", code)
		}
		s.topic.Append(499, "a")
		s.consume(position, 1)
	})
}

func emptyNames(n int) *kmsg.MetadataRequest {
	return &kmsg.MetadataRequest{Version: 1, Topics: slices.Repeat([]kmsg.MetadataRequestTopic{{Topic: new("")}}, n)}
}

func allocated(do func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	do()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestTooManyEntriesAreRefusedUndecoded(t *testing.T) {
	play(t, func(s *stage) {
		s.warm()
		for _, request := range []kmsg.Request{
			emptyNames(wire.MaxNames + 1),
			&kmsg.FindCoordinatorRequest{Version: 4, CoordinatorKeys: make([]string, 1<<20)},
			s.topic.ListOffsets(make([]int32, wire.MaxPartitions+1)...),
		} {
			raw, stranger := kafkatest.Encode("", 1, request), s.proxy.Connect()
			cost := allocated(func() {
				s.write(stranger, raw)
				if !stranger.ClosedWithin(atOnce) {
					s.Errorf("%T left the connection open", request)
				}
			})
			// The network in memory makes copies too.
			if lines := s.logged(kmsg.NameForKey(request.Key())); cost > uint64(4*len(raw)+1<<20) || len(lines) != 1 || !strings.Contains(lines[0], "more than") {
				s.Errorf("%T of %d bytes cost %d, and logged %q", request, len(raw), cost, lines)
			}
		}
	})
}

func TestAMetadataAnswerFor200000PartitionsPasses(t *testing.T) {
	const partitionsEach = 100
	topics := kafkatest.Many(2000)
	each(t, map[string]int64{"default budget": 0, "smallest budget": 16 << 20}, func(t *testing.T, budget int64) {
		prepare(t, func(s *stage) {
			s.start(kafka.Options{Budgets: memory.NewBudgets(budget)})
			s.warm()
			s.Intercept(kmsg.Metadata, func(call *call) kmsg.Response {
				response := call.Execute().(*kmsg.MetadataResponse)
				for i := 0; i < topics && call.Request.(*kmsg.MetadataRequest).Topics == nil; i++ {
					topic := kmsg.MetadataResponseTopic{Topic: new(fmt.Sprint("topic-", i))}
					for p := range int32(partitionsEach) {
						ids := []int32{s.Brokers[0].ID, s.Brokers[1].ID, s.Brokers[2].ID}
						topic.Partitions = append(topic.Partitions, kmsg.MetadataResponseTopicPartition{Partition: p, Leader: ids[p%3], Replicas: ids, ISR: ids})
					}
					response.Topics = append(response.Topics, topic)
				}
				return response
			})
			client := s.proxy.ConnectJava()
			client.Send(&kmsg.MetadataRequest{Version: 12}, &kmsg.MetadataRequest{Version: 12})
			for range 2 {
				if got := client.Receive().(*kmsg.MetadataResponse).Topics; len(got) != 1+topics || len(got[topics].Partitions) != partitionsEach {
					s.Errorf("got %d topics", len(got))
				}
			}
		})
	})
}

func liveHeap() int64 {
	synctest.Wait()
	runtime.GC()
	runtime.GC() // The second empties the pools.
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// The brokers are frozen, so all that is new on the heap is Culvert's.
func TestARequestIsChargedForWhatItTakes(t *testing.T) {
	const entries = 5000
	keys := numbers(entries)
	for name, request := range map[string]func(*kafkatest.Topic) kmsg.Request{
		"Produce":      func(t *kafkatest.Topic) kmsg.Request { return t.Write("", t.Partitions...) },
		"Fetch":        func(t *kafkatest.Topic) kmsg.Request { return new(kafkatest.Session).Fetch(t, t.Start()) },
		"ListOffsets":  func(t *kafkatest.Topic) kmsg.Request { return t.ListOffsets(t.Partitions...) },
		"OffsetCommit": func(t *kafkatest.Topic) kmsg.Request { return t.Commit("group", t.Start()) },
		"Metadata":     func(*kafkatest.Topic) kmsg.Request { return emptyNames(entries) },
		"FindCoordinator": func(*kafkatest.Topic) kmsg.Request {
			return &kmsg.FindCoordinatorRequest{Version: 4, CoordinatorKeys: keys}
		},
		"DescribeGroups": func(*kafkatest.Topic) kmsg.Request { return &kmsg.DescribeGroupsRequest{Version: 5, Groups: keys} },
	} {
		play(t, func(s *stage) {
			wide := s.CreateTopic("wide", entries)
			s.client.Do(wide.Metadata())
			s.warm()
			for _, b := range s.Brokers {
				b.Endpoint().Freeze()
				defer b.Endpoint().Restore()
			}
			raw, before := kafkatest.Encode(s.client.ID, 1, request(wide)), liveHeap()
			s.write(s.client, raw)
			taken, charged := liveHeap()-before, s.proxy.BudgetUsed()
			s.Logf("%s: %d bytes an entry are charged, and %d taken", name, charged/entries, taken/entries)
			if charged < taken {
				s.Fail()
			}
			runtime.KeepAlive(raw)
		})
	}
}
