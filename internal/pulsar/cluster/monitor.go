package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"culvert/internal/observe"
	"culvert/internal/pulsar/wire"
)

const (
	checkEvery   = time.Second
	checkTimeout = 3 * time.Second
)

var errSilent = fmt.Errorf("no answer within %v", checkTimeout)

// monitor keeps a connection without credentials to a broker, and pings on it.
// A broker that wants a login still answers pings before the handshake, which
// spares its log a failed login per check.
func (c *Cluster) monitor(ctx context.Context, b *broker) {
	connect, ping := wire.NewConnect("Culvert health check", "", ""), wire.Command{Type: wire.Ping}
	hello := connect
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
		select {
		case <-ctx.Done():
		case <-time.After(checkEvery):
		}
	}
}

// attend checks a broker for as long as one connection lasts.
func (c *Cluster) attend(ctx context.Context, b *broker, hello wire.Command) (answered bool, err error) {
	check, cancel := context.WithTimeoutCause(ctx, checkTimeout, errSilent)
	leg, err := c.open(check, b.address, Hello{Command: hello, Ledger: c.Ledger})
	cancel()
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
	overdue := time.AfterFunc(checkEvery+checkTimeout, func() { stop(errSilent) })
	defer overdue.Stop()
	for {
		if _, err := leg.NextAnswer(ctx); err != nil {
			stop(err)
			return true, context.Cause(ctx)
		}
		next.Reset(checkEvery)
		overdue.Reset(checkEvery + checkTimeout)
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
