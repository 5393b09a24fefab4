package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"culvert/internal/observe"
	"culvert/internal/pulsar/wire"
)

const (
	checkEvery = time.Second
	// A check may take shortestPatience, or up to longestPatience at a broker that is merely slow.
	shortestPatience, longestPatience = 3 * time.Second, 30 * time.Second
)

var errSilent = errors.New("no answer")

func (b *broker) patience() time.Duration {
	return min(max(2*time.Duration(b.took.Load()), shortestPatience), longestPatience)
}

func (b *broker) noteAnswer(took time.Duration) {
	b.took.Store(int64(took))
	b.heard.Store(time.Now().UnixMilli())
}

// slowness includes the check that is under way.
func (b *broker) slowness() time.Duration {
	return max(time.Duration(b.took.Load()), time.Since(time.UnixMilli(b.heard.Load()))-checkEvery)
}

func silentFor(patience time.Duration) error { return fmt.Errorf("%w within %v", errSilent, patience) }

// monitor keeps a connection without credentials to a broker, and pings on it.
// A broker that wants a login still answers pings before the handshake, which
// spares its log a failed login per check.
func (c *Cluster) monitor(ctx context.Context, b *broker) {
	connect, ping := wire.NewConnect("Culvert health check", "", ""), wire.Command{Type: wire.Ping}
	hello := connect
	var aside sync.WaitGroup
	defer aside.Wait()
	for {
		answered, err := c.attend(ctx, b, hello)
		switch {
		case ctx.Err() != nil:
			return
		case Refused(err) != nil:
			c.report(b, nil)
			hello = ping
		case !answered && hello.Type == wire.Ping:
			hello = connect
			continue
		case !answered || errors.Is(err, errSilent):
			c.report(b, err)
		}
		if greeting := hello; errors.Is(err, errSilent) && !b.lingering.Load() {
			b.lingering.Store(true)
			aside.Go(func() { c.linger(ctx, b, greeting) })
		}
		select {
		case <-ctx.Done():
		case <-time.After(checkEvery):
		}
	}
}

// linger waits long for a silent broker. If that is merely slow, the checks that
// follow give it enough time.
func (c *Cluster) linger(ctx context.Context, b *broker, hello wire.Command) {
	defer b.lingering.Store(false)
	began := time.Now()
	leg, err := c.greet(ctx, b, hello, longestPatience)
	if err == nil {
		leg.Close()
	} else if Refused(err) == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if b.health == down { // Otherwise it had only paused, and a later check knows better.
		b.took.Store(int64(time.Since(began)))
	}
}

// greet opens a check's connection.
func (c *Cluster) greet(ctx context.Context, b *broker, hello wire.Command, patience time.Duration) (*Leg, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, silentFor(patience))
	defer cancel()
	return c.open(ctx, b.address, Hello{Command: hello, Ledger: c.Ledger})
}

// attend checks a broker for as long as one connection lasts.
func (c *Cluster) attend(ctx context.Context, b *broker, hello wire.Command) (answered bool, err error) {
	began := time.Now()
	leg, err := c.greet(ctx, b, hello, b.patience())
	if err == nil || Refused(err) != nil {
		b.noteAnswer(time.Since(began))
	}
	if err != nil {
		return false, err
	}
	defer leg.Close()
	c.report(b, nil)

	// Reading goes on between checks, so that the broker's own pings are answered in time.
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer context.AfterFunc(ctx, leg.Close)()
	next := time.AfterFunc(checkEvery, leg.Ping)
	defer next.Stop()
	overdue := time.AfterFunc(checkEvery+b.patience(), func() { stop(silentFor(b.patience())) })
	defer overdue.Stop()
	for heard := time.Now(); ; heard = time.Now() {
		if _, err := leg.NextAnswer(ctx); err != nil {
			stop(err)
			return true, context.Cause(ctx)
		}
		// Patience shrinks slowly, since a broker under load still gives a quick answer now and then.
		b.noteAnswer(max(time.Since(heard)-checkEvery, time.Duration(b.took.Load())*9/10))
		next.Reset(checkEvery)
		overdue.Reset(checkEvery + b.patience())
	}
}

// report records the outcome of a check.
func (c *Cluster) report(b *broker, err error) {
	now, problem := up, ""
	if err != nil {
		now, problem = down, err.Error()
	}
	c.mu.Lock()
	before := b.health
	b.health, b.problem = now, problem
	if now != before {
		b.since = time.Now()
		if now == down {
			close(b.fell)
			b.fell, b.fellAt = make(chan struct{}), b.since
		}
	}
	c.mu.Unlock()

	switch {
	case now == down && before != down:
		c.Log.Warn("broker is down", "broker", b.address.String(), "error", err)
		c.Observer.Fault(observe.Fault{Kind: observe.BrokerDown, Broker: b.address.String(), Detail: problem})
	case now == up && before == down:
		c.Log.Info("broker is back", "broker", b.address.String())
		c.Observer.Fault(observe.Fault{Kind: observe.BrokerBack, Broker: b.address.String()})
	}
}
