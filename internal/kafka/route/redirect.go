package route

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"culvert/internal/clock"
	"culvert/internal/kafka/api"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/wire"
	"culvert/internal/observe"
)

// A client with real ids has a connection for each broker. If Culvert followed a
// leader unseen, two brokers would share one of them until the client's next
// refresh, and either could hold up the other. So the client is told of a move
// once, as by a broker, where its retry can neither double nor reorder a record.

// storedFor is how long a client is taken to believe in the broker that has last
// stored its batch. Later it may have heard of a move, and of the move back.
const storedFor = 30 * time.Second

// stored is the broker that has last stored a batch of a chain.
type stored struct {
	by int32
	at clock.Instant
}

func (e *Engine) isRecent(s stored) bool { return e.now().Sub(s.at) < storedFor }

// isRedirected reports whether the item's client is to hear that its leader has moved.
func (e *Engine) isRedirected(it *item) bool {
	return it.Effect == api.IdempotentBatch && e.isRecent(it.chain.stored) && !it.ambiguous && e.Client.View.Real()
}

// isForsaken reports whether the item was held for a broker whose connection its client
// is about to close. To deliver it to the next leader would race with the client's retry.
func (e *Engine) isForsaken(it *item, leader int32) bool {
	return it.late && it.isRetriedWrite() && it.broker != topology.NoBroker && it.broker != leader &&
		e.Client.Library.Forsakes && e.Client.View.Real() && !e.Topology.Snapshot().Usable(it.broker)
}

// redirect answers an item that no broker has stored as its former leader would.
func (e *Engine) redirect(it *item, to wire.Leader) {
	it.Code, it.Hint = kerr.NotLeaderForPartition.Code, to
	it.call.plan.Fail(it.index, it.Code)
	e.passOnMove(it)
}

// passOnMove makes a refusal final. If the client comes back on the same
// connection all the same, it is served.
func (e *Engine) passOnMove(it *item) {
	former := it.broker
	if e.isRecent(it.chain.stored) {
		former = it.chain.stored.by
	}
	e.fault(observe.LeaderMoved, former, it.Target, it.call.request.Name())
	it.chain.stored = stored{}
	e.doomLater(it)
	e.accept(it)
}
