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

// noteAnswer lets patience grow at once and shrink slowly, since a broker under
// load still gives a quick answer now and then.
func (b *broker) noteAnswer(took time.Duration) {
	b.took.Store(max(int64(took), b.took.Load()*9/10))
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
	leg, _ := c.greet(ctx, b, hello, longestPatience)
	if leg != nil {
		leg.Close()
	}
}

// greet opens a check's connection, and notes how long an answer of any kind has taken.
func (c *Cluster) greet(ctx context.Context, b *broker, hello wire.Command, patience time.Duration) (*Leg, error) {
	began := time.Now()
	ctx, cancel := context.WithTimeoutCause(ctx, patience, silentFor(patience))
	defer cancel()
	leg, err := c.open(ctx, b.address, Hello{Command: hello, Ledger: c.Ledger})
	if err == nil || Refused(err) != nil {
		b.noteAnswer(time.Since(began))
	}
	return leg, err
}

// attend checks a broker for as long as one connection lasts.
func (c *Cluster) attend(ctx context.Context, b *broker, hello wire.Command) (answered bool, err error) {
	leg, err := c.greet(ctx, b, hello, b.patience())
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
		b.noteAnswer(time.Since(heard) - checkEvery)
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
			b.fell = make(chan struct{})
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
