package differential

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"culvert/test/harness"
)

const partitions = 6

// world is some topics, groups and transactional ids. A write cannot be made
// twice, so it goes directly to one world and through Culvert to its twin.
type world struct {
	name                         string
	topics, groups, transactions []string
	ids                          map[string][16]byte
	// names makes the twins' answers comparable.
	names *strings.Replacer
}

func newWorld(t *testing.T, k *harness.Kafka) *world {
	t.Helper()
	ctx, admin := harness.Context(t), k.Admin(t)
	w := &world{name: harness.Name(t), ids: map[string][16]byte{}}
	var pairs []string
	var offsets kadm.Offsets
	producer := harness.Client(t, k.Direct(), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	for i := range 2 {
		topic := k.Topic(t, partitions)
		listed, err := admin.ListTopics(ctx, topic)
		harness.Check(t, err)
		w.topics, w.ids[topic] = append(w.topics, topic), listed[topic].ID
		pairs = append(pairs, topic, fmt.Sprint("topic-", i), fmt.Sprintf("%x", w.ids[topic]), fmt.Sprint("id-", i))
		var records []*kgo.Record
		for p := range int32(3 * partitions) {
			records = append(records, &kgo.Record{Topic: topic, Partition: p % partitions, Value: []byte("record")})
			offsets.AddOffset(topic, p%partitions, 1, -1)
		}
		harness.Check(t, producer.ProduceSync(ctx, records...).FirstErr())
	}
	for i := range 6 {
		group, id := fmt.Sprint(w.name, "-group-", i), fmt.Sprint(w.name, "-transaction-", i)
		w.groups, w.transactions = append(w.groups, group), append(w.transactions, id)
		harness.Eventually(t, "a commit", func() error { return admin.CommitAllOffsets(ctx, group, offsets) })
		harness.Eventually(t, "a producer id", func() error {
			_, _, err := harness.Client(t, k.Direct(), kgo.TransactionalID(id)).ProducerID(ctx)
			return err
		})
	}
	w.names = strings.NewReplacer(append(pairs, w.name, "world")...)
	return w
}
