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
		l.Outside(func() { l.Turnstile <- struct{}{} })
		l.lengthy = true
	}
}

func (l *Lock) endLengthy() {
	if l.lengthy {
		l.lengthy = false
		<-l.Turnstile
	}
}
