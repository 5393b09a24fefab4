package kafka

import (
	"context"
	"sync"
)

// life is what starts work for a session from outside its lock, and what its
// close must therefore undo or wait for.
type life struct {
	cancel  context.CancelCauseFunc
	ending  sync.Once
	helpers sync.WaitGroup // These are its goroutines that do not read.
	watches []func() (prevented bool)
	done    func() // It tells the listener that the client has been served.
}

// watch runs f as a helper once ctx has ended.
func (l *life) watch(ctx context.Context, f func()) {
	l.helpers.Add(1)
	l.watches = append(l.watches, context.AfterFunc(ctx, func() {
		defer l.helpers.Done()
		f()
	}))
}

// unwatch ends the watches that have not started their helper.
func (l *life) unwatch() {
	for _, stop := range l.watches {
		prevented := stop()
		if prevented {
			l.helpers.Done()
		}
	}
}
