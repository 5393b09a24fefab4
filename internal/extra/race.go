package extra

import (
	"cmp"
	"context"
	"errors"
	"time"
)

var errNoCandidate = errors.New("all brokers are down")

// Race returns the first success among attempts at the candidates. They start in
// order: each when an earlier one fails, or has had headStart without an outcome
// and the budget grants another beside it. If all of them fail, the error is that
// of the first to do so. The first attempt earns credit.
//
// Race cancels the other attempts and waits for them, and gives discard whatever
// they still bring. A result must therefore outlive the context of its attempt.
func Race[Candidate, Result any](ctx context.Context, budget *Budget, candidates []Candidate, headStart time.Duration,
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
	budget.Earn()
	for mayStart := true; len(candidates) > 0 || running > 0; {
		if mayStart && len(candidates) > 0 {
			candidate := candidates[0]
			candidates = candidates[1:]
			running++
			go func() {
				result, err := attempt(ctx, candidate)
				outcomes <- outcome{result, err}
			}()
		}
		var headStartOver <-chan time.Time
		if len(candidates) > 0 {
			headStartOver = time.After(headStart)
		}
		select {
		case <-ctx.Done():
			return none, context.Cause(ctx)
		case <-headStartOver:
			mayStart = budget.Spend()
		case o := <-outcomes:
			running--
			if o.err == nil {
				return o.result, nil
			}
			firstErr, mayStart = cmp.Or(firstErr, o.err), true
		}
	}
	return none, cmp.Or(firstErr, errNoCandidate)
}
