package chaos

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/test/clients"
	"culvert/test/harness"
)

// fault is something that happens to each broker in turn.
type fault struct {
	name    string
	inflict func(*turn, *testing.T)
	// onlyDelays marks a fault that ends before any client's timeout, and breaks no connection.
	onlyDelays bool
	// once marks a fault that gets one turn, since it is long or the same for every broker.
	once bool
	// cutsAll marks a fault that breaks all of a client's connections at once, and
	// none of the direct one's. test/instances has the comparison for what Java's group does then.
	cutsAll bool
	// short marks the faults of the short form, which gives each one turn.
	short bool
}

// The controller fences a broker after 9 s of silence, and Java gives up on a request after 30 s.
var faults = []fault{
	{name: "Pause of 5 s", inflict: pause(5 * time.Second), onlyDelays: true, short: true},
	{name: "Pause of 8 s", inflict: pause(8 * time.Second), onlyDelays: true},
	{name: "Pause of 15 s", inflict: pause(15 * time.Second)},
	{name: "Pause of 40 s", inflict: pause(40 * time.Second), once: true},
	{name: "All paused for 28 s", inflict: pauseAll(28 * time.Second), once: true},
	{name: "All paused for 85 s", inflict: pauseAll(85 * time.Second), once: true},
	{name: "Recreated topic", inflict: (*turn).recreateTopic, short: true},
	{name: "Rolling restart", inflict: restartAfter((*harness.Kafka).Stop)},
	{name: "Killed broker", inflict: restartAfter((*harness.Kafka).Kill), short: true},
	{name: "Killed Culvert", inflict: (*turn).killCulvert, cutsAll: true},
}

func pause(length time.Duration) func(*turn, *testing.T) {
	return func(tu *turn, t *testing.T) {
		defer tu.kafka.Freeze(t, tu.broker)()
		time.Sleep(length)
	}
}

func pauseAll(length time.Duration) func(*turn, *testing.T) {
	return func(tu *turn, t *testing.T) {
		for _, id := range harness.BrokerIDs {
			defer tu.kafka.Freeze(t, id)()
		}
		time.Sleep(length)
	}
}

func (tu *turn) killCulvert(*testing.T) {
	for _, route := range tu.views() {
		route.proxy.Restart(tu.whole)
	}
}

// restartAfter ends a broker and starts it again. The controller admits a killed
// broker only once it has fenced it, so its partitions are without a leader for 9 s.
func restartAfter(end func(*harness.Kafka, testing.TB, int32)) func(*turn, *testing.T) {
	return func(tu *turn, t *testing.T) {
		end(tu.kafka, t, tu.broker)
		tu.kafka.Start(t, tu.broker)
	}
}

// recreateTopic deletes the topic and makes it anew, with the turn's broker
// leading the first partition. So in one turn of three, no leader changes.
func (tu *turn) recreateTopic(t *testing.T) {
	_, err := tu.admin.DeleteTopic(harness.Context(t), tu.topic)
	harness.Check(t, err)
	var replicas [][]int32
	for p := range int32(clients.WriterPartitions) {
		first := p + tu.broker - 1
		replicas = append(replicas, []int32{harness.Leader(first), harness.Leader(first + 1), harness.Leader(first + 2)})
	}
	// Otherwise the old topic's leaders could be taken for the new one's.
	client := harness.Client(t, tu.kafka.Direct())
	harness.Eventually(t, "every broker to forget the topic", func() error {
		for _, id := range harness.BrokerIDs {
			request := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &tu.topic}}}
			response, err := request.RequestWith(t.Context(), client.Broker(int(id)))
			if err != nil || response.Topics[0].ErrorCode != kerr.UnknownTopicOrPartition.Code {
				return errors.Join(fmt.Errorf("broker %d has not", id), err)
			}
		}
		return nil
	})
	tu.kafka.CreateTopic(t, tu.topic, replicas)
	tu.from = time.Now()
}
