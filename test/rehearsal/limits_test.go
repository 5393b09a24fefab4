package rehearsal

import (
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/test/harness"
)

// throttles adds up the pauses that a client is told to make.
type throttles struct{ total atomic.Int64 }

func (th *throttles) OnBrokerThrottle(_ kgo.BrokerMetadata, pause time.Duration, _ bool) {
	th.total.Add(int64(pause))
}

func testLimits(t *testing.T, kafka *harness.Kafka) {
	proxy := kafka.Culvert(t, "--rule", "source=127.0.0.2 deny", "--rule", "client-id=few connections=2", "--rule", "client-id=greedy bytes-per-second=100KiB")
	served := func(from, clientID string) bool {
		conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}).Dial("tcp", proxy.Addr)
		harness.Check(t, err)
		_, err = (&kmsg.MetadataRequest{Version: 12}).RequestWith(harness.Context(t), harness.NewConn(t, conn, clientID))
		return err == nil
	}
	if served("127.0.0.2", "any") || !served("127.0.0.3", "any") {
		t.Error("the rule by address does not tell the two apart")
	}
	if got := [...]bool{served("127.0.0.1", "few"), served("127.0.0.1", "few"), served("127.0.0.1", "few")}; got != [...]bool{true, true, false} {
		t.Errorf("with a limit of two connections, these were served: %v", got)
	}

	const records, recordBytes = 10, 50 << 10
	for clientID, limited := range map[string]bool{"greedy": true, "modest": false} {
		topic, told := kafka.Topic(t, 1), new(throttles)
		client := harness.Client(t, proxy.Addr, kgo.ClientID(clientID), kgo.WithHooks(told), kgo.ProducerBatchCompression(kgo.NoCompression()))
		for range records {
			harness.Check(t, client.ProduceSync(harness.Context(t), &kgo.Record{Topic: topic, Value: make([]byte, recordBytes)}).FirstErr())
		}
		// Of five seconds' worth, the first passes at once.
		if paused := time.Duration(told.total.Load()); limited && paused < 2*time.Second || !limited && paused > 0 {
			t.Errorf("%s was told to pause for %v", clientID, paused)
		}
		if stored := len(kafka.Stored(t, topic)); stored != records {
			t.Errorf("%s has %d records stored", clientID, stored)
		}
	}
}
