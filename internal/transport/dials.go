package transport

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Brokers are behind while maxDials wait for them. A dial counts for
	// dialCountsFor at most, since its broker may be gone.
	maxDials      = 128
	dialCountsFor = 2 * time.Second
	// A newcomer then waits up to behindPause, and looks every behindLook.
	behindPause, behindLook = 50 * time.Millisecond, 2 * time.Millisecond
)

// Dials counts a listener's connections to brokers that are being set up. While
// there are many, newcomers wait for their turn, with no clock of ours running
// against them. A nil Dials holds nobody back.
type Dials struct{ underWay atomic.Int32 }

// Begin counts a dial until end is called.
func (d *Dials) Begin() (end func()) {
	d.underWay.Add(1)
	discount := sync.OnceFunc(func() { d.underWay.Add(-1) })
	expiry := time.AfterFunc(dialCountsFor, discount)
	return func() {
		expiry.Stop()
		discount()
	}
}

func (p *Pacer) waitForBrokers(ctx context.Context, dials *Dials) {
	for waited := time.Duration(0); dials != nil && dials.underWay.Load() >= maxDials && waited < behindPause; waited += behindLook {
		p.pause(ctx, behindLook)
	}
}
