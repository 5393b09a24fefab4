package topology

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/wire"
)

const (
	// unlistedFor is how long a broker that left the list stays known. Brokers
	// lag differently, so one answer without it proves little.
	unlistedFor = 5 * time.Minute
	// foreignFor is how long a broker of another cluster stays down.
	foreignFor = 10 * time.Second
)

// ErrOtherCluster means that a broker belongs to another cluster than the rest.
var ErrOtherCluster = errors.New("the broker belongs to another cluster")

// LearnMetadata takes brokers and leaders from what the broker from answered.
// Topics that the answer lacks or refuses stay as they are, since another
// client may be allowed to see them.
func (t *Topology) LearnMetadata(from int32, m *kmsg.MetadataResponse) error {
	if m.ErrorCode != 0 || len(m.Brokers) == 0 {
		return nil
	}
	if s := t.Snapshot(); !s.agrees(m) {
		var err error
		t.update(func(s *Snapshot) { err = t.adopt(s, from, m) })
		if err != nil {
			return err
		}
	}
	for i := range m.Topics {
		if topic := &m.Topics[i]; topic.ErrorCode == 0 && topic.Topic != nil {
			t.learnTopic(topic)
		}
	}
	return nil
}

func address(host string, port int32) string { return net.JoinHostPort(host, strconv.Itoa(int(port))) }

func (s *Snapshot) agrees(m *kmsg.MetadataResponse) bool {
	if m.ClusterID != nil && *m.ClusterID != s.ClusterID || len(s.Listed()) != len(m.Brokers) ||
		m.Version >= 1 && m.ControllerID != s.Controller {
		return false
	}
	for _, named := range m.Brokers {
		if b := s.Broker(named.NodeID); b == nil || !b.Listed() || b.Address != address(named.Host, named.Port) {
			return false
		}
	}
	return true
}

func (t *Topology) adopt(s *Snapshot, from int32, m *kmsg.MetadataResponse) error {
	if err := t.checkCluster(s, from, wire.Text(m.ClusterID)); err != nil {
		return err
	}
	if m.Version >= 1 {
		s.Controller = m.ControllerID
	}
	now, named := time.Now(), make(map[int32]bool, len(m.Brokers))
	for _, n := range m.Brokers {
		if n.NodeID < 0 {
			continue
		}
		named[n.NodeID] = true
		b := s.place(n.NodeID, address(n.Host, n.Port))
		if !b.Listed() {
			b.monitor.wake()
		}
		if b.unlisted = (time.Time{}); m.Version >= 1 {
			b.Rack = wire.Text(n.Rack)
		}
	}
	for i := range s.Brokers {
		if b := &s.Brokers[i]; b.Listed() && !named[b.ID] {
			b.unlisted = now
		}
	}
	return nil
}

// place returns the broker with this id, made anew unless it is at this address.
func (s *Snapshot) place(id int32, address string) *Broker {
	i, known := s.find(id)
	if known && s.Brokers[i].Address == address {
		return &s.Brokers[i]
	}
	b := newBroker(id, address)
	for _, seed := range s.Brokers {
		if seed.IsSeed() && seed.Address == address && seed.Health == Up {
			b.Health, b.Versions = Up, seed.Versions
		}
	}
	if known {
		s.Brokers[i] = b
	} else {
		s.Brokers = slices.Insert(s.Brokers, i, b)
	}
	return &s.Brokers[i]
}

// checkCluster refuses a broker of another cluster while one of ours may still
// answer. Once none does, the cluster has been replaced, and we start afresh.
func (t *Topology) checkCluster(s *Snapshot, from int32, id string) error {
	if id == "" || id == s.ClusterID {
		return nil
	}
	if s.ClusterID != "" {
		if slices.ContainsFunc(s.Brokers, func(b Broker) bool { return b.Listed() && b.Health != Down && b.ID != from }) {
			err := fmt.Errorf("%w: %s, not %s", ErrOtherCluster, id, s.ClusterID)
			if b := s.Broker(from); b != nil {
				b.foreign = time.Now()
				t.setHealth(b, err)
			}
			return err
		}
		t.options.Log.Warn("the cluster was replaced by another", "old", s.ClusterID, "new", id)
		s.Brokers = slices.DeleteFunc(s.Brokers, func(b Broker) bool { return !b.IsSeed() })
		t.forgetRoutes()
	}
	s.ClusterID = id
	return nil
}

// LearnCoordinators takes the coordinators from an answer to FindCoordinator.
func (t *Topology) LearnCoordinators(req *kmsg.FindCoordinatorRequest, resp *kmsg.FindCoordinatorResponse) {
	for _, c := range Coordinators(req, resp) {
		if c.ErrorCode != 0 || c.NodeID < 0 {
			continue
		}
		at := address(c.Host, c.Port)
		if b := t.Snapshot().Broker(c.NodeID); b == nil || b.Address != at {
			t.update(func(s *Snapshot) { s.place(c.NodeID, at) })
		}
		t.setCoordinator(CoordinatorKey{Type: req.CoordinatorType, Key: c.Key}, c.NodeID)
	}
}

// Coordinators returns an answer to FindCoordinator as the list that it is from
// version 4 on.
func Coordinators(req *kmsg.FindCoordinatorRequest, resp *kmsg.FindCoordinatorResponse) []kmsg.FindCoordinatorResponseCoordinator {
	if resp.Version >= 4 {
		return resp.Coordinators
	}
	return []kmsg.FindCoordinatorResponseCoordinator{
		{Key: req.CoordinatorKey, NodeID: resp.NodeID, Host: resp.Host, Port: resp.Port, ErrorCode: resp.ErrorCode},
	}
}

// LearnVersions keeps what a broker answered to ApiVersions on a new connection.
// It returns the copy to hold on to, which all connections share.
func (t *Topology) LearnVersions(b *Broker, versions *kmsg.ApiVersionsResponse) *kmsg.ApiVersionsResponse {
	if b.Versions != nil && sameVersions(b.Versions, versions) {
		return b.Versions
	}
	t.updateBroker(b, func(b *Broker) { b.Versions = versions })
	return versions
}

func sameVersions(a, b *kmsg.ApiVersionsResponse) bool {
	return a.FinalizedFeaturesEpoch == b.FinalizedFeaturesEpoch &&
		slices.EqualFunc(a.ApiKeys, b.ApiKeys, func(a, b kmsg.ApiVersionsResponseApiKey) bool {
			return a.ApiKey == b.ApiKey && a.MinVersion == b.MinVersion && a.MaxVersion == b.MaxVersion
		})
}

// updateBroker changes a broker, unless its id has moved to another address.
func (t *Topology) updateBroker(seen *Broker, change func(*Broker)) {
	t.update(func(s *Snapshot) {
		if b := s.Broker(seen.ID); b != nil && b.monitor == seen.monitor {
			change(b)
		}
	})
}
