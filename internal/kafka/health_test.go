package kafka_test

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka"
	"culvert/internal/kafka/kafkatest"
	"culvert/internal/observe"
)

func (s *stage) brokersDown() (ids []string) {
	for _, b := range s.proxy.Options.Observer.State().Brokers {
		if !b.Up {
			ids = append(ids, b.ID)
		}
	}
	return ids
}

func TestASeedThatAnswersIsNotReadiness(t *testing.T) {
	prepare(t, func(s *stage) {
		s.Intercept(kmsg.Metadata, func(call *call) kmsg.Response {
			resp := call.Execute().(*kmsg.MetadataResponse)
			for i := range resp.Brokers {
				resp.Brokers[i].Port = 1
			}
			return resp
		})
		observer := new(observe.Listener)
		s.proxy = s.Proxy(kafka.Options{Observer: observer})
		time.Sleep(10 * time.Second)
		if observer.State().Ready || len(s.brokersDown()) != 3 {
			s.Errorf("the state is %+v", observer.State())
		}
	})
}

func TestADeadBrokerIsDownBeforeAnyClientAsksAndForAsLongAsItHoldsReplicas(t *testing.T) {
	each(t, map[string]bool{"still listed": false, "fenced": true}, func(t *testing.T, fenced bool) {
		prepare(t, func(s *stage) {
			dead := s.Brokers[2]
			var reassigned atomic.Bool
			s.Intercept(kmsg.Metadata, func(call *call) kmsg.Response {
				resp := call.Execute().(*kmsg.MetadataResponse)
				if fenced || reassigned.Load() {
					resp.Brokers = slices.DeleteFunc(resp.Brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == dead.ID })
				}
				if len(resp.Topics) > 0 && !reassigned.Load() {
					resp.Topics[0].Partitions[0].OfflineReplicas = []int32{dead.ID}
				}
				return resp
			})
			dead.Stop()
			s.proxy = s.Proxy(kafka.Options{})
			for _, wait := range []time.Duration{15 * time.Second, time.Hour} {
				time.Sleep(wait)
				if down := s.brokersDown(); !slices.Equal(down, []string{fmt.Sprint(dead.ID)}) {
					s.Errorf("after %v, %v are down", wait, down)
				}
			}
			reassigned.Store(true)
			time.Sleep(15 * time.Minute)
			if down := s.brokersDown(); len(down) > 0 {
				s.Errorf("without replicas, %v are down", down)
			}
		})
	})
}

func TestABrokerThatFreezesWhileItIsAskedAboutTheClusterIsFoundAsSoon(t *testing.T) {
	play(t, func(s *stage) {
		s.warm()
		frozen := make(chan *kafkatest.Broker, 1)
		s.Intercept(kmsg.Metadata, kafkatest.Once(func(call *call) kmsg.Response {
			call.Broker.Endpoint().Freeze()
			frozen <- call.Broker
			return call.Execute()
		}))
		led := int32(slices.Index(s.Brokers, <-frozen))
		s.within(5*time.Second, "an error for the frozen broker's partition", func() {
			s.wantCodes(s.client.Do(s.topic.ListOffsets(led, (led+1)%3)), codes{led: notLeader, (led + 1) % 3: 0})
		})
	})
}

func TestAClientThatOnlyWaitsForALeaderIsKnownToNeedItsTopic(t *testing.T) {
	play(t, func(s *stage) {
		s.Intercept(kmsg.Metadata, func(call *call) kmsg.Response {
			resp := call.Execute().(*kmsg.MetadataResponse)
			for _, topic := range resp.Topics {
				topic.Partitions[0].Leader = -1
			}
			return resp
		})
		s.client.Do(s.topic.Metadata())
		s.proxy.Connect().Do(&kmsg.MetadataRequest{Version: 12})
		observer := s.proxy.Options.Observer
		waiter, browser := observer.Clients()[0], observer.Clients()[1]
		if got := fmt.Sprint(observer.State().Leaderless, waiter.Topics, browser.Topics); got != "[orders] [orders] []" {
			s.Error(got)
		}
	})
}
