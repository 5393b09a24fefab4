package view

import (
	"encoding/binary"
	"slices"

	"github.com/cespare/xxhash/v2"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/api"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/wire"
)

// virtualView shows brokers of Culvert's own, which stand for the real ones.
type virtualView struct {
	cluster *Cluster
	local   []wire.Endpoint // These are the brokers that this process is.
	meant   int32
	// alone is set for a client that has one way in, and is told of no other instance.
	alone bool
}

func (*virtualView) Real() bool   { return false }
func (*virtualView) Meant() int32 { return topology.NoBroker }

func (v *virtualView) Several() bool { return len(v.local) > 1 || v.instances() != nil }

func (v *virtualView) Serves(id int32) bool { return hasID(v.local, id) }

func hasID(brokers []wire.Endpoint, id int32) bool {
	return slices.ContainsFunc(brokers, func(b wire.Endpoint) bool { return b.ID == id })
}

// instances returns the roster, or nil when all brokers are at one address.
func (v *virtualView) instances() *roster {
	if v.alone {
		return nil
	}
	return v.cluster.roster.Load()
}

// brokers returns the virtual brokers by id, at least one.
func (v *virtualView) brokers() []wire.Endpoint {
	if r := v.instances(); r != nil {
		return r.listed
	}
	return v.local
}

// Leader also serves for a partition's other replicas.
func (v *virtualView) Leader(p wire.TopicPartition, realLeader int32) wire.Endpoint {
	if r := v.instances(); r != nil {
		return v.spread(r.listed, v.cluster.topology.TopicName(p.Topic), p.Partition, realLeader)
	}
	return v.standIn(realLeader)
}

func (v *virtualView) coordinator(key string, realCoordinator int32) wire.Endpoint {
	if r := v.instances(); r != nil {
		return v.spread(r.listed, key, -1, realCoordinator)
	}
	return v.standIn(realCoordinator)
}

// Addressees returns the real brokers that this connection lists for. A client
// asks every virtual broker and joins the answers. Where ids share an address
// and the client has not said which one it means, it gets everything from each,
// but no sizes.
func (v *virtualView) Addressees(req kmsg.Request) api.Addressees {
	listed := v.cluster.topology.Snapshot().Listed()
	if len(listed) == 0 {
		return noneListed(req)
	}
	if r := v.instances(); r != nil {
		return api.Addressees{Brokers: slices.DeleteFunc(listed, func(id int32) bool { return v.spread(r.steady, "", id, id).ID != v.local[0].ID })}
	}
	if v.meant != topology.NoBroker || len(v.local) == 1 {
		return api.Addressees{Brokers: slices.DeleteFunc(listed, func(id int32) bool { return len(v.local) > 1 && v.standIn(id).ID != v.meant })}
	}
	return v.cluster.forUnknownBroker(req, listed)
}

// standIn deals the real brokers out to the ids at one address in turn, so that
// they are spread evenly however they are numbered.
func (v *virtualView) standIn(realBroker int32) wire.Endpoint {
	rank := 0
	if len(v.local) > 1 {
		known := v.cluster.topology.Snapshot().Brokers
		for i := 0; i < len(known) && known[i].ID < realBroker; i++ {
			if !known[i].IsSeed() {
				rank++
			}
		}
	}
	return v.local[rank%len(v.local)]
}

// spread picks an instance by rendezvous hashing, from those in the real
// broker's rack if there are any. All instances compute the same choice, and
// when one leaves, only its own keys move.
func (v *virtualView) spread(instances []wire.Endpoint, name string, number, realBroker int32) wire.Endpoint {
	rack := v.cluster.rackOf(realBroker)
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
	return best
}

func (c *Cluster) rackOf(broker int32) string {
	if b := c.topology.Snapshot().Broker(broker); b != nil {
		return b.Rack
	}
	return ""
}
