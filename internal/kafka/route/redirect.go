package route

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"culvert/internal/kafka/api"
	"culvert/internal/kafka/wire"
	"culvert/internal/observe"
)

// A client with real ids has a connection for each broker. If Culvert followed a
// leader unseen, two brokers would share one of them until the client's next
// refresh, and either could hold up the other. So the client is told of a move
// once, as by a broker, where its retry can neither double nor reorder a record.

// stored is the broker that has last stored a batch of a chain.
type stored struct {
	by    int32
	known bool
}

// isRedirected reports whether the item's client is to hear that its leader has moved.
func (e *Engine) isRedirected(it *item) bool {
	return it.Effect == api.IdempotentBatch && it.chain.stored.known && !it.ambiguous && e.Client.View.Real()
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
	e.fault(observe.LeaderMoved, it.chain.stored.by, it.Target, it.call.request.Name())
	it.chain.stored = stored{}
	e.doomLater(it)
	e.accept(it)
}
