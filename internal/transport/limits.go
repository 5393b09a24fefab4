package transport

import (
	"fmt"
	"net/netip"
	"sync"
	"time"
)

// A client gets LoginBytes for a login, and a Kafka client LoginTime, which is as long
// as it would wait for a broker. Until then it is a stranger, whose frames have a
// budget of their own.
const (
	LoginTime  = 30 * time.Second
	LoginBytes = 512 << 10
)

// connCounts counts open connections, overall and by source address.
type connCounts struct {
	mu       sync.Mutex
	total    int
	bySource map[netip.Addr]int
}

// ticket is what one connection has added to the counts. It is counted in two
// steps, because its source may be known only after a PROXY header.
type ticket struct {
	connCounts *connCounts
	entered    bool
	source     netip.Addr
}

func (t *ticket) enter(limit int) error {
	c := t.connCounts
	c.mu.Lock()
	defer c.mu.Unlock()
	if limit > 0 && c.total >= limit {
		return fmt.Errorf("%d connections are open: raise --max-connections", limit)
	}
	c.total++
	t.entered = true
	return nil
}

func (t *ticket) enterFrom(source netip.Addr, limit int) error {
	if !source.IsValid() {
		return nil
	}
	c := t.connCounts
	c.mu.Lock()
	defer c.mu.Unlock()
	if limit > 0 && c.bySource[source] >= limit {
		return fmt.Errorf("%d connections are open from this address: raise --max-connections-per-source, "+
			"or add --proxy-protocol-from if it is a load balancer", limit)
	}
	if c.bySource == nil {
		c.bySource = map[netip.Addr]int{}
	}
	c.bySource[source]++
	t.source = source
	return nil
}

func (t *ticket) release() {
	c := t.connCounts
	c.mu.Lock()
	defer c.mu.Unlock()
	if t.entered {
		c.total--
	}
	if c.bySource[t.source] > 1 {
		c.bySource[t.source]--
	} else {
		delete(c.bySource, t.source)
	}
}
