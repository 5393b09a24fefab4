package memory

import "sync/atomic"

// backlog is the sum of the loans that wait for one broker. A nil one counts nothing.
type backlog struct {
	broker string
	bytes  atomic.Int64
}

func (b *backlog) add(bytes int64) {
	if b != nil {
		b.bytes.Add(bytes)
	}
}

// WaitsFor names the broker that must act before the ledger's memory is free
// again, or none. The loans that wait for one broker must leave as much free,
// so a slow broker ties up half of the budget at most, however many clients it has.
func (l *Ledger) WaitsFor(broker string) {
	if l == nil {
		return
	}
	old := l.backlog.Load()
	if old == nil && broker == "" || old != nil && old.broker == broker {
		return
	}
	l.mu.Lock()
	next := l.budget.backlogOf(broker)
	l.backlog.Swap(next).add(-l.lent)
	next.add(l.lent)
	l.mu.Unlock()
	if l.budget.hasWaiters() {
		l.budget.update(func() {})
	}
}

func (b *Budget) backlogOf(broker string) *backlog {
	if broker == "" {
		return nil
	}
	found, _ := b.backlogs.LoadOrStore(broker, &backlog{broker: broker})
	return found.(*backlog)
}

// Backlogs returns the borrowed bytes that wait for each broker, if there are any.
func (b *Budget) Backlogs() map[string]int64 {
	sizes := map[string]int64{}
	for broker, found := range b.backlogs.Range {
		if size := found.(*backlog).bytes.Load(); size != 0 {
			sizes[broker.(string)] = size
		}
	}
	return sizes
}
