package differential

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/test/harness"
)

// generator fills requests by the names of their fields. Most values are valid,
// and the rest are the mistakes that clients make. Fields without a rule keep
// their defaults.
type generator struct {
	*rand.Rand
	world *world
	key   kmsg.Key
	// batches has one for each partition number, since of a partition that is
	// repeated, Culvert sends on only the last.
	batches   map[int32][]byte
	partition int32 // the latest
}

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

// mostly returns a valid choice four times in five.
func mostly[T any](g *generator, valid []T, invalid ...T) T {
	if g.IntN(5) > 0 {
		return pick(g, valid...)
	}
	return pick(g, invalid...)
}

func generate(seed uint64, w *world, key kmsg.Key, version int16) kmsg.Request {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), world: w, key: key, batches: map[int32][]byte{}}
	req := key.Request()
	g.fill(reflect.ValueOf(req).Elem(), "")
	req.SetVersion(version)
	return req
}

func (g *generator) fill(v reflect.Value, name string) {
	if value := g.choose(name, v.Type()); value != nil {
		if v.Kind() == reflect.Pointer {
			v.Set(reflect.New(v.Type().Elem()))
			v = v.Elem()
		}
		v.Set(reflect.ValueOf(value).Convert(v.Type()))
		return
	}
	switch {
	case v.Kind() == reflect.Struct && name != "UnknownTags":
		v.Addr().Interface().(interface{ Default() }).Default()
		for field, value := range v.Fields() {
			g.fill(value, field.Name)
		}
		if id := v.FieldByName("TopicID"); id.IsValid() {
			g.identify(id, v.FieldByName("Topic"))
		}
	case v.Kind() == reflect.Slice:
		n := g.length(name)
		for range n {
			v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
			g.fill(v.Index(v.Len()-1), name)
		}
	}
}

// identify gives a topic the id that goes with its name. Where a request can have
// both, it gets one.
func (g *generator) identify(id, name reflect.Value) {
	if name.Kind() == reflect.Pointer {
		return
	}
	known, ok := g.world.ids[name.String()]
	if !ok {
		known = [16]byte{15: byte(len(name.String()) + 2)}
	}
	id.Set(reflect.ValueOf(known))
}

func (g *generator) length(name string) int {
	if g.key == kmsg.DescribeShareGroupOffsets && name == "Topics" {
		return 0 // Kafka 4.4 never answers for a partition that does not exist
	}
	if strings.HasSuffix(g.key.Name(), "AlterConfigs") && name == "Resources" {
		return 1 // nor for a resource that is repeated
	}
	switch name {
	case "Topics", "TopicNames", "Resources", "Creations", "Filters", "Users":
		return mostly(g, []int{1, 2, 3}, 0)
	case "Partitions", "Groups", "GroupIDs", "TransactionalIDs", "CoordinatorKeys":
		return mostly(g, []int{1, 3, 5}, 0)
	case "Configs":
		return g.IntN(2)
	}
	return 0
}

// records returns a batch that is sound, cut short or corrupt. It is never null,
// to which Kafka 4.4 gives no answer.
func (g *generator) records() []byte {
	if g.batches[g.partition] == nil {
		sound := harness.Batch("a", "b")
		g.batches[g.partition] = mostly(g, [][]byte{sound}, sound[:30], append(slices.Clone(sound[:len(sound)-1]), 0xff))
	}
	return g.batches[g.partition]
}

// choose returns the value of a field, or nil if it has no rule.
func (g *generator) choose(name string, t reflect.Type) any {
	w := g.world
	if name == "Records" {
		return g.records()
	}
	if t.Kind() == reflect.Slice || t.Kind() == reflect.Struct {
		return nil
	}
	switch name {
	case "Topic", "TopicNames", "ResourceName":
		if strings.HasSuffix(g.key.Name(), "Topics") || g.key == kmsg.CreatePartitions {
			return mostly(g, []string{w.name + "-new-1", w.name + "-new-2", w.name + "-new-3"}, "no spaces", "")
		}
		return mostly(g, w.topics, w.name+"-missing", "no spaces", "")
	case "Partition", "Partitions":
		g.partition = mostly(g, []int32{0, 1, 2, 3, 4, 5}, partitions, -1)
		return g.partition
	case "Group", "Groups", "GroupID", "GroupIDs", "CoordinatorKey", "CoordinatorKeys":
		return mostly(g, w.groups, w.name+"-nobody")
	case "TransactionalID", "TransactionalIDs":
		if g.key == kmsg.Produce {
			return nil
		}
		return mostly(g, w.transactions, w.name+"-unused")
	case "ProducerID":
		return 1 << 40 // nobody's
	case "CoordinatorType":
		return mostly(g, []int8{0, 1}, 9)
	case "ResourceType":
		return mostly(g, []int8{2}, 0)
	case "ResourcePatternType", "Operation", "PermissionType":
		return 3
	case "Name":
		return mostly(g, []string{"retention.ms"}, "no.such.setting")
	case "Value":
		return mostly(g, []string{"86400000"}, "soon")
	case "Acks":
		return mostly(g, []int16{-1}, 2)
	case "Timestamp":
		return pick(g, -1, -2, 0, 1<<60)
	case "Offset", "FetchOffset":
		return mostly(g, []int64{0, 1, 2}, 1<<40, -5)
	case "CurrentLeaderEpoch":
		return mostly(g, []int32{-1, 0}, 99)
	case "LeaderEpoch":
		return pick(g, -1, 0, 99)
	case "Generation":
		return mostly(g, []int32{-1}, 5)
	case "NumPartitions", "Count":
		return mostly(g, []int32{1, 2, 3}, 0)
	case "ReplicationFactor":
		return mostly(g, []int16{1, 3}, 0, 9)
	case "ReplicaID", "SessionEpoch":
		return -1
	case "MaxBytes", "PartitionMaxBytes":
		return 1 << 20
	case "TimeoutMillis", "TransactionTimeoutMillis":
		return 60_000
	case "EndpointType":
		return mostly(g, []int8{1}, 2, 9)
	case "IsolationLevel":
		return g.IntN(2)
	case "ValidateOnly", "RequireStable", "IncludeSynonyms", "IncludeAuthorizedOperations", "IncludeTopicAuthorizedOperations":
		return g.IntN(3) == 0
	}
	return nil
}
