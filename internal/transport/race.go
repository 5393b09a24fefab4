package transport

import (
	"cmp"
	"context"
	"errors"
	"time"
)

var errNoCandidate = errors.New("all brokers are down")

// Race returns the first success among attempts at the candidates. They start in
// order: each when an earlier one fails, or has had headStart without an outcome.
// If all of them fail, the error is that of the first to do so.
//
// Race cancels the other attempts and waits for them, and gives discard whatever
// they still bring. A result must therefore outlive the context of its attempt.
func Race[Candidate, Result any](ctx context.Context, candidates []Candidate, headStart time.Duration,
	attempt func(context.Context, Candidate) (Result, error), discard func(Result),
) (Result, error) {
	type outcome struct {
		result Result
		err    error
	}
	outcomes, running := make(chan outcome), 0
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		for range running {
			late := <-outcomes
			if late.err == nil {
				discard(late.result)
			}
		}
	}()

	var none Result
	var firstErr error
	for len(candidates) > 0 || running > 0 {
		var headStartOver <-chan time.Time
		if len(candidates) > 0 {
			candidate := candidates[0]
			candidates, headStartOver = candidates[1:], time.After(headStart)
			running++
			go func() {
				result, err := attempt(ctx, candidate)
				outcomes <- outcome{result, err}
			}()
		}
		select {
		case <-ctx.Done():
			return none, context.Cause(ctx)
		case <-headStartOver:
		case o := <-outcomes:
			running--
			if o.err == nil {
				return o.result, nil
			}
			firstErr = cmp.Or(firstErr, o.err)
		}
	}
	return none, cmp.Or(firstErr, errNoCandidate)
}
