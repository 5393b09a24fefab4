package kafka

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/api"
	"culvert/internal/kafka/filter"
	"culvert/internal/kafka/route"
	"culvert/internal/kafka/serial"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/wire"
)

// This file is the stage that shows a request to the filters. It finds out what
// they need to know, and does the waiting that they ask for.

// directory is the filter.Directory of a proxy.
type directory struct{ *topology.Topology }

func (d directory) BrokerOf(target api.Target) int32 {
	found, _ := route.Resolve(d.Topology, target)
	return found.ID
}

// filter reports whether the request goes on to its plan. If not, it has been
// reported, and an error closes the connection.
func (s *session) filter(r *api.Request) (goesOn bool, err error) {
	need := s.filters.Prepare(r)
	if need >= filter.Parts {
		err = s.listParts(r)
	}
	if err != nil {
		return false, badInput{fmt.Errorf("%v: %w", r.API, err)}
	}
	if need >= filter.Names {
		s.lookUpParts(r, need)
	}
	s.filters.Request(r)
	if r.Delay > 0 {
		s.pause(r.Delay, nil)
	}
	if r.Unanswerable == nil && r.Silence == nil {
		return true, nil
	}
	if r.Silence != nil {
		s.silence = r.Silence
		s.watchSilence()
	}
	s.filters.Response(r)
	s.report(r, 0)
	return false, r.Unanswerable
}

// These are what the senders of polls have in common.
type (
	fetchSender interface {
		Partitions(*wire.FetchRequest) []wire.TopicPartition
	}
	shareSender interface {
		SharedPartitions(kmsg.Request) (group string, partitions []wire.TopicPartition)
	}
)

// listParts gives a poll the partitions of its session too, which it need not name again.
func (s *session) listParts(r *api.Request) error {
	var partitions []wire.TopicPartition
	var group string
	switch {
	case r.Descriptor.Batches != nil:
		batches, err := r.Descriptor.Batches(r.Body)
		if err != nil {
			return err
		}
		for _, batch := range batches {
			partitions = append(partitions, batch.TopicPartition)
			r.CountRecords(batch.Topic, int(batch.RecordBytes))
		}
	case r.Descriptor.Service == api.Fetching:
		var fetch wire.FetchRequest
		err := fetch.Scan(r.Body)
		if err != nil {
			return err
		}
		partitions = s.senderOf(r).(fetchSender).Partitions(&fetch)
	case r.Descriptor.Service == api.Sharing:
		group, partitions = s.senderOf(r).(shareSender).SharedPartitions(r.Decoded)
	case r.Decoded != nil:
		r.Parts = api.PartsOf(r.Decoded)
	}
	for _, p := range partitions {
		r.Parts = append(r.Parts, api.Part{TopicPartition: p, Group: group})
	}
	if len(r.Parts) == 0 {
		r.Parts = []api.Part{{TopicPartition: wire.TopicPartition{Partition: -1}, Group: group}}
	}
	return nil
}

// lookUpParts asks the cluster for the names and the brokers that are needed and
// not known. Otherwise a client could pass a rule by naming a topic by its id.
func (s *session) lookUpParts(r *api.Request, need filter.Need) {
	d, asked := directory{s.proxy.topology}, map[api.Target]bool{}
	for _, p := range r.Parts {
		target, routed := r.Descriptor.TargetOf(p)
		lacksBroker := need >= filter.Brokers && routed && !d.knows(target)
		lacksName := p.Topic.ID != [16]byte{} && d.TopicName(p.Topic) == ""
		if lacksBroker && target.Route != api.Leader {
			asked[target] = true
		} else if lacksBroker || lacksName {
			asked[api.Target{Route: api.Leader, TopicPartition: wire.TopicPartition{Topic: p.Topic}}] = true
		}
	}
	if s.relay != nil {
		s.wait(s.relay.LookUpNames(slices.Collect(maps.Keys(asked))))
		return
	}
	open := len(asked)
	for target := range asked {
		s.engine.Locator().LookUp(target, func() { open-- })
	}
	s.wait(func() bool { return open == 0 })
}

func (d directory) knows(target api.Target) bool {
	_, known := route.Resolve(d.Topology, target)
	return known
}

// watchSilence closes a silent connection once its silence is over, since it
// owes answers that will never come.
func (s *session) watchSilence() {
	var watcher *serial.Task
	watcher = s.lock.NewTask(serial.Watching, func() {
		if s.silence() {
			watcher.RunAt(s.lock.Now().Add(time.Second))
		} else {
			s.cancel(context.Canceled)
		}
	})
	watcher.RunSoon()
}
