package view

import (
	"context"
	"net"
	"strconv"
	"sync"
	"time"

	"culvert/internal/kafka/wire"
)

const (
	probeEvery   = time.Second
	probeTimeout = 2 * time.Second
	// maxMisses is how many probes in a row an instance may fail before it
	// leaves the metadata.
	maxMisses = 3

	peerClientID = "culvert-peer"
)

// peer is an instance from the list. Each is taken to answer until a probe fails.
type peer struct {
	wire.Endpoint
	misses int
}

// roster is the instances at one moment, by id. This one is always in it.
type roster struct {
	// listed are those that clients are told of.
	listed []wire.Endpoint
	// steady are those that answered their latest probe, and share out the
	// listings. An instance leaves steady well before it leaves any instance's
	// listed, so while instances disagree a listing can repeat but not omit.
	steady []wire.Endpoint
}

func (c *Cluster) publish() {
	var r roster
	for _, p := range c.peers {
		if p.misses < maxMisses {
			r.listed = append(r.listed, p.Endpoint)
		}
		if p.misses == 0 {
			r.steady = append(r.steady, p.Endpoint)
		}
	}
	c.roster.Store(&r)
}

// Run watches the other instances, and the brokers' ports, until ctx ends.
func (c *Cluster) Run(ctx context.Context) {
	var watchers sync.WaitGroup
	if ports, ok := c.perBroker.(*portTable); ok {
		watchers.Go(func() { ports.watch(ctx, c.log) })
	}
	for _, p := range c.peers {
		if p.ID != c.options.InstanceID {
			watchers.Go(func() { c.watch(ctx, p) })
		}
	}
	watchers.Wait()
}

// watch probes a peer again and again.
func (c *Cluster) watch(ctx context.Context, p *peer) {
	address := net.JoinHostPort(p.Host, strconv.Itoa(int(p.Port)))
	for ctx.Err() == nil {
		err := c.probe(ctx, address)
		if ctx.Err() == nil {
			c.note(p, address, err)
		}
		select {
		case <-time.After(probeEvery):
		case <-ctx.Done():
		}
	}
}

// probe asks a peer for its versions. Each probe has a new connection, because
// an instance that drains keeps its old ones for a while but accepts no more.
func (c *Cluster) probe(ctx context.Context, address string) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	conn, err := wire.Connect(ctx, c.options.DialPeer, address, wire.Identity{ClientID: peerClientID})
	if err == nil {
		conn.Close()
	}
	return err
}

// note records the outcome of a probe.
func (c *Cluster) note(p *peer, address string, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case err == nil:
		if p.misses >= maxMisses {
			c.log.Info("an instance answers again", "instance", p.ID, "address", address)
		}
		p.misses = 0
	case p.misses < maxMisses:
		p.misses++
		if p.misses == maxMisses {
			c.log.Warn("an instance does not answer, and leaves the metadata", "instance", p.ID, "address", address, "error", err)
		}
	}
	c.publish()
}
