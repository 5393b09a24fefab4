package transport

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"culvert/internal/ending"
)

// drainStep is the longest pause between asking one client to leave and the
// next, so that a handful of clients does not hold up a shutdown.
const drainStep = 50 * time.Millisecond

// generation is the time that one Service spends behind a listener, and the clients
// accepted during it.
type generation struct {
	ctx     context.Context
	end     context.CancelFunc
	stop    ending.Signal // It follows ctx.
	present sync.WaitGroup

	mu      sync.Mutex
	members map[*member]struct{}
}

// member is one client's place in a generation.
type member struct {
	generation *generation
	drain      ending.Signal
}

func newGeneration(parent context.Context) *generation {
	g := &generation{members: map[*member]struct{}{}}
	g.ctx, g.end = context.WithCancel(parent)
	context.AfterFunc(g.ctx, func() {
		g.stop.End(context.Canceled)
		for _, m := range g.list() {
			m.dismiss()
		}
	})
	return g
}

func (m *member) join(g *generation) {
	m.generation = g
	g.present.Add(1)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.members[m] = struct{}{}
	if g.stop.Ended() {
		m.dismiss()
	}
}

func (g *generation) list() []*member {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Keys(g.members))
}

func (m *member) dismiss() { m.drain.End(context.Canceled) }

func (m *member) leave() {
	m.dismiss()
	m.generation.mu.Lock()
	delete(m.generation.members, m)
	m.generation.mu.Unlock()
	m.generation.present.Done()
}

// drain dismisses clients over at most half the timeout, so that they do not
// all reconnect at once and the last still has time to finish. No member may
// join once it has begun.
func (g *generation) drain(timeout time.Duration) {
	defer g.end()
	deadline := time.AfterFunc(timeout, g.end)
	defer deadline.Stop()

	members := g.list()
	for i, member := range members {
		step := min(drainStep, timeout/2/time.Duration(len(members)))
		defer time.AfterFunc(time.Duration(i)*step, member.dismiss).Stop()
	}
	g.present.Wait()
}
