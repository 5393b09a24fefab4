package topology

import (
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/clock"
	"culvert/internal/kafka/wire"
)

const (
	// unlistedFor is how long a broker that left the list stays known. Brokers
	// lag differently, so one answer without it proves little.
	unlistedFor = 5 * time.Minute
)

// LearnMetadata takes brokers and leaders from what the broker from answered.
// Topics that the answer lacks or refuses stay as they are, since another
// client may be allowed to see them. After an error the answer is of no use.
func (t *Topology) LearnMetadata(from int32, m *kmsg.MetadataResponse) error {
	if m.ErrorCode == kerr.RebootstrapRequired.Code {
		t.rebootstrap(from)
		return kerr.RebootstrapRequired
	}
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
	if m.Version >= 1 {
		t.controller.Store(m.ControllerID)
	}
	t.absences.note(m)
	for i := range m.Topics {
		if topic := &m.Topics[i]; topic.ErrorCode == 0 && topic.Topic != nil {
			t.learnTopic(topic, t.Snapshot())
		}
	}
	return nil
}

// rebootstrap takes all brokers off the list, so that the seeds are asked for it (KIP-1102).
func (t *Topology) rebootstrap(by int32) {
	t.update(func(s *Snapshot) {
		if b := s.Broker(by); b == nil || !b.Listed() {
			return
		}
		t.options.Log.Warn("a broker has sent Culvert back to its seeds", "broker", by)
		for i := range s.Brokers {
			if b := &s.Brokers[i]; b.Listed() {
				b.unlisted, b.former = clock.Now(), formerAddress{}
			} else {
				b.monitor.wake()
			}
		}
	})
}

func address(host string, port int32) string { return net.JoinHostPort(host, strconv.Itoa(int(port))) }

func (s *Snapshot) agrees(m *kmsg.MetadataResponse) bool {
	if m.ClusterID != nil && *m.ClusterID != s.ClusterID || len(s.Listed()) != len(m.Brokers) {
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
	err := t.admitCluster(s, from, wire.Text(m.ClusterID))
	if err != nil {
		return err
	}
	now, named := clock.Now(), make(map[int32]bool, len(m.Brokers))
	for _, n := range m.Brokers {
		if n.NodeID < 0 {
			continue
		}
		named[n.NodeID] = true
		b := s.place(n.NodeID, address(n.Host, n.Port))
		if !b.Listed() {
			b.monitor.wake()
		}
		b.unlisted = 0
		if m.Version >= 1 {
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

// wasAt reports whether a broker that answers has lately left this address. A
// broker with old metadata still names it.
func (b *Broker) wasAt(address string) bool {
	return b.Health == Up && b.former.address == address && clock.Since(b.former.until) < unlistedFor
}

// place returns the broker with this id, made anew if it has moved.
func (s *Snapshot) place(id int32, address string) *Broker {
	i, known := s.find(id)
	if known && (s.Brokers[i].Address == address || s.Brokers[i].wasAt(address)) {
		return &s.Brokers[i]
	}
	b := newBroker(id, address)
	for _, seed := range s.Brokers {
		if seed.IsSeed() && seed.Address == address && seed.Health == Up {
			b.Health, b.Versions = Up, seed.Versions
		}
	}
	if known {
		b.former = formerAddress{s.Brokers[i].Address, clock.Now()}
		s.Brokers[i] = b
	} else {
		s.Brokers = slices.Insert(s.Brokers, i, b)
	}
	return &s.Brokers[i]
}

// LearnCoordinators takes the coordinators from an answer to FindCoordinator, as many as
// two lookups ask for. More would push out the routes of all other clients.
func (t *Topology) LearnCoordinators(req *kmsg.FindCoordinatorRequest, resp *kmsg.FindCoordinatorResponse) {
	bytes := 0
	for _, c := range Coordinators(req, resp) {
		if bytes >= 2*MaxLookupBytes {
			return
		}
		if c.ErrorCode != 0 || c.NodeID < 0 {
			continue
		}
		at := address(c.Host, c.Port)
		if b := t.Snapshot().Broker(c.NodeID); b == nil || b.Address != at {
			t.update(func(s *Snapshot) { s.place(c.NodeID, at) })
		}
		key := CoordinatorKey{Type: req.CoordinatorType, Key: strings.Clone(c.Key)}
		t.setCoordinator(key, c.NodeID)
		bytes += key.Bytes()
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
	if now := t.Snapshot().Broker(b.ID); now != nil && now.Versions != nil && sameVersions(now.Versions, versions) {
		return now.Versions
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
