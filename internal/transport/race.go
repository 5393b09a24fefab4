package transport

import (
	"context"
	"time"

	"culvert/internal/extra"
)

// Race is extra.Race without a budget.
func Race[Candidate, Result any](ctx context.Context, candidates []Candidate, headStart time.Duration,
	attempt func(context.Context, Candidate) (Result, error), discard func(Result),
) (Result, error) {
	return extra.Race(ctx, nil, candidates, headStart, attempt, discard)
}
