package auth

import (
	"context"
	"sync/atomic"
	"time"
)

// retryAfter is the least pause between two requests to an issuer of tokens.
const retryAfter = time.Second

// lease is a token and the time for which it holds.
type lease struct {
	id, secret string
	start, end time.Time
	refused    atomic.Bool
}

func (l *lease) valid() bool { return l != nil && time.Now().Before(l.end) }

// fresh reports whether there is no reason to replace the lease. Half its time
// is the limit, so that a session renewed at 70% presents a newer one.
func (l *lease) fresh() bool {
	return l != nil && !l.refused.Load() && time.Since(l.start) < l.end.Sub(l.start)/2
}

// leaseholder shares one token among many logins.
type leaseholder struct {
	current atomic.Pointer[lease]

	turn  chan struct{} // held while asking the issuer; guards the fields below
	asked time.Time
	err   error
}

func newLeaseholder() *leaseholder { return &leaseholder{turn: make(chan struct{}, 1)} }

// get returns the token, which issue replaces when it is due. While the issuer
// fails, the old one serves to its end.
func (h *leaseholder) get(ctx context.Context, issue func(context.Context) (*lease, error)) (*lease, error) {
	if current := h.current.Load(); current.fresh() {
		return current, nil
	} else if current.valid() && len(h.turn) > 0 && !current.refused.Load() {
		return current, nil // another login is replacing it
	}
	select {
	case h.turn <- struct{}{}:
		defer func() { <-h.turn }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if !h.current.Load().fresh() && time.Since(h.asked) >= retryAfter {
		next, err := issue(ctx)
		if err == nil {
			h.current.Store(next)
		} else if ctx.Err() == context.Canceled {
			return nil, err // this caller has left, which says nothing of the issuer
		}
		h.asked, h.err = time.Now(), err
	}
	if current := h.current.Load(); h.err == nil || current.valid() && !current.refused.Load() {
		return current, nil
	}
	return nil, h.err
}
