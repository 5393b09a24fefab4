package sim

import (
	"context"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/kafkatest"
)

// climate is the kinds of fault in a run.
type climate string

const (
	stormy climate = "stormy"
	slow   climate = "slow"
	lying  climate = "lying"
)

// troubles returns the actors that cause the climate's faults.
func (w *world) troubles() (actors []func(*rand.Rand)) {
	switch w.climate {
	case lying:
		w.cluster.Brokers[1].FreezeMetadata(w.topic) // This one never mends.
		return []func(*rand.Rand){w.moveRoles, w.estrange, w.sendBack}
	case crowded:
		w.proxy.Options.Budgets.Resize(crowdedBudget)
		neighbours := w.proxy.Neighbours(256 << 10)
		return []func(*rand.Rand){w.breakLinks, w.moveRoles, func(random *rand.Rand) { w.addNeighbours(neighbours, random) }}
	case slow:
		actors = []func(*rand.Rand){w.breakLinks, w.exhaustDescriptors}
	case stormy:
		actors = []func(*rand.Rand){w.breakLinks, w.moveRoles}
	}
	for _, b := range w.cluster.Brokers {
		actors = append(actors, func(random *rand.Rand) { w.breakBroker(b, random) })
	}
	return actors
}

// estrange puts a broker of another cluster in the first one's place.
func (w *world) estrange(random *rand.Rand) {
	b := w.cluster.Brokers[0]
	w.every(20*time.Second, random, func() {
		length := upTo(random, longestFault)
		w.note("replace %v by a stranger for %v", b, length)
		leave, since := b.Estrange("theirs"), time.Now()
		stopWatching := b.Intercept(kafkatest.AnyKey, func(call *kafkatest.Call) kmsg.Response {
			if key := kmsg.Key(call.Request.Key()); call.At.After(since) && (key == kmsg.Produce || key == kmsg.OffsetCommit) {
				w.model.violate("trusted: a %s reached a stranger", key.Name())
			}
			return call.Execute()
		})
		time.Sleep(length)
		stopWatching()
		leave()
	})
}

// sendBack has the last broker answer one Metadata with REBOOTSTRAP_REQUIRED.
func (w *world) sendBack(random *rand.Rand) {
	b := w.cluster.Brokers[2]
	w.every(20*time.Second, random, func() {
		w.note("%v sends Culvert back to its seeds", b)
		defer b.Intercept(kmsg.Metadata, kafkatest.Once(func(call *kafkatest.Call) kmsg.Response {
			if call.Request.GetVersion() < 13 {
				return call.Execute()
			}
			return &kmsg.MetadataResponse{Version: call.Request.GetVersion(), ErrorCode: kerr.RebootstrapRequired.Code}
		}))()
		time.Sleep(2 * time.Second)
	})
}

func (w *world) exhaustDescriptors(random *rand.Rand) {
	w.every(30*time.Second, random, func() {
		length := upTo(random, longestFault)
		w.note("leave Culvert no descriptor for %v", length)
		w.exhausted.Store(true)
		time.Sleep(length)
		w.exhausted.Store(false)
	})
}

// dial is Culvert's way to the brokers.
func (w *world) dial(ctx context.Context, address string) (net.Conn, error) {
	if w.exhausted.Load() {
		return nil, os.NewSyscallError("socket", syscall.EMFILE)
	}
	return w.cluster.Net.From("10.2.0.1")(ctx, address)
}
