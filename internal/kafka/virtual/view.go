package virtual

import (
	"encoding/binary"
	"net"
	"regexp"
	"slices"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/wire"
)

// View is the virtual cluster as one connection sees it. It is safe for
// concurrent use.
type View struct {
	cluster *Cluster
	local   []Broker
	// overridden holds local at the address from the client id, or nil.
	overridden atomic.Pointer[[]Broker]
	// meant is the id that the client says it has connected to, or NoBroker.
	meant atomic.Int32
}

// View returns the view of a client that has connected to destination.
func (c *Cluster) View(destination net.Addr) *View {
	v := &View{cluster: c, local: c.local}
	v.meant.Store(topology.NoBroker)
	if c.local[0].Host == "" {
		at, _ := endpoint(destination.String())
		v.local = moved(c.local, at)
	}
	return v
}

func moved(brokers []Broker, to wire.Endpoint) []Broker {
	brokers = slices.Clone(brokers)
	for i := range brokers {
		brokers[i].Host, brokers[i].Port = to.Host, to.Port
	}
	return brokers
}

// Clients append to their ids, as in "host_override=h:9092-StreamThread-1", so
// the address ends with the digits of its port.
var hostOverride = regexp.MustCompile(`host_override=((?:\[[\w:.%]+\]|[\w.-]+):\d+)`)

// SetClientID applies a host_override=HOST:PORT in the client's id. Such a
// client has one way in, so it is told of no other instance.
func (v *View) SetClientID(id string) {
	if match := hostOverride.FindStringSubmatch(id); match != nil {
		if at, err := endpoint(match[1]); err == nil {
			v.overridden.Store(new(moved(v.local, at)))
			return
		}
	}
	v.overridden.Store(nil)
}

// Claim notes which broker the client believes it has reached (KIP-1242), and
// reports whether this process is that one.
func (v *View) Claim(id int32) bool {
	ours := hasID(v.local, id)
	if ours {
		v.meant.Store(id)
	}
	return ours
}

func hasID(brokers []Broker, id int32) bool {
	return slices.ContainsFunc(brokers, func(b Broker) bool { return b.ID == id })
}

// instances returns the roster, or nil when all brokers are at one address.
func (v *View) instances() *roster {
	if v.overridden.Load() != nil {
		return nil
	}
	return v.cluster.roster.Load()
}

// Brokers returns the virtual brokers by id, at least one. The result must not
// be changed.
func (v *View) Brokers() []Broker {
	if brokers := v.overridden.Load(); brokers != nil {
		return *brokers
	}
	if r := v.cluster.roster.Load(); r != nil {
		return r.listed
	}
	return v.local
}

// Several reports whether a client can have connections to several virtual
// brokers, now or later.
func (v *View) Several() bool { return len(v.local) > 1 || v.instances() != nil }

// Has reports whether id is one of the virtual brokers.
func (v *View) Has(id int32) bool { return hasID(v.Brokers(), id) }

// Leader returns the virtual broker that stands for a partition's real leader,
// or for another of its replicas.
func (v *View) Leader(p wire.TopicPartition, realLeader int32) wire.Endpoint {
	if r := v.instances(); r != nil {
		return v.spread(r.listed, v.cluster.topology.TopicName(p.Topic), p.Partition, realLeader)
	}
	return v.standIn(realLeader)
}

// Coordinator returns the virtual broker that stands for the real coordinator
// of a group or a transactional id.
func (v *View) Coordinator(key string, realCoordinator int32) wire.Endpoint {
	if r := v.instances(); r != nil {
		return v.spread(r.listed, key, -1, realCoordinator)
	}
	return v.standIn(realCoordinator)
}

// Lists reports whether this connection's listings of groups, transactions and
// log directories include a real broker's. A client asks every virtual broker
// and joins the answers. Where ids share an address and the client has not said
// which one it means, it gets everything from each.
func (v *View) Lists(realBroker int32) bool {
	if r := v.instances(); r != nil {
		return v.spread(r.steady, "", realBroker, realBroker).ID == v.local[0].ID
	}
	meant := v.meant.Load()
	return meant == topology.NoBroker || meant == v.standIn(realBroker).ID
}

// standIn deals the real brokers out to the ids at one address in turn, so that
// they are spread evenly however they are numbered.
func (v *View) standIn(realBroker int32) wire.Endpoint {
	brokers, rank := v.Brokers(), 0
	if len(brokers) > 1 {
		known := v.cluster.topology.Snapshot().Brokers
		for i := 0; i < len(known) && known[i].ID < realBroker; i++ {
			if !known[i].IsSeed() {
				rank++
			}
		}
	}
	return brokers[rank%len(brokers)].Endpoint
}

// spread picks an instance by rendezvous hashing, from those in the real
// broker's rack if there are any. All instances compute the same choice, and
// when one leaves, only its own keys move.
func (v *View) spread(instances []Broker, name string, number, realBroker int32) wire.Endpoint {
	var rack string
	if b := v.cluster.topology.Snapshot().Broker(realBroker); b != nil {
		rack = b.Rack
	}
	var key [16]byte
	binary.BigEndian.PutUint64(key[:], xxhash.Sum64String(name))
	binary.BigEndian.PutUint32(key[8:], uint32(number))
	best, highest := instances[0], uint64(0)
	for _, instance := range instances {
		binary.BigEndian.PutUint32(key[12:], uint32(instance.ID))
		score := xxhash.Sum64(key[:]) >> 1
		if rack != "" && instance.Rack == rack {
			score |= 1 << 63
		}
		if score > highest {
			best, highest = instance, score
		}
	}
	return best.Endpoint
}
