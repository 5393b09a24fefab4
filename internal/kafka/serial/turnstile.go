package serial

import "runtime"

// Turnstile admits a few long steps at a time, such as those that decode a huge
// message. That leaves a processor to the other clients, and bounds the garbage.
type Turnstile chan struct{}

// NewTurnstile returns one for the Locks of a listener to share.
func NewTurnstile() Turnstile { return make(Turnstile, max(runtime.GOMAXPROCS(0)-1, 1)) }

// Lengthy tells that the rest of this step takes long. It first waits for its turn
// outside the lock, and gives that up when the step ends.
func (l *Lock) Lengthy() {
	if l.Turnstile != nil && !l.lengthy {
		l.Outside(l.Turnstile.enter)
		l.lengthy = true
	}
}

func (t Turnstile) enter() {
	t <- struct{}{}
	// This thread may be the one that watched the sockets, and Go appoints another only
	// after 10 ms. To yield wakes one now.
	runtime.Gosched()
}

func (l *Lock) endLengthy() {
	if l.lengthy {
		l.lengthy = false
		<-l.Turnstile
	}
}
