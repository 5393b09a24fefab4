package kafka

import (
	"context"
	"sync"

	"culvert/internal/ending"
)

// life is what starts work for a session from outside its lock, and what its
// close must therefore undo or wait for.
type life struct {
	cancel          context.CancelCauseFunc
	ending          sync.Once
	helpers         sync.WaitGroup // These are its goroutines that do not read.
	onStop, onDrain ending.Watch
}

// watch runs f as a helper once the signal has ended.
func (l *life) watch(w *ending.Watch, signal *ending.Signal, f func()) {
	l.helpers.Add(1)
	w.Start(signal, func() {
		go func() {
			defer l.helpers.Done()
			f()
		}()
	})
}

// unwatch ends the watches that have not started their helper.
func (l *life) unwatch() {
	for _, w := range []*ending.Watch{&l.onStop, &l.onDrain} {
		prevented := w.Stop()
		if prevented {
			l.helpers.Done()
		}
	}
}
