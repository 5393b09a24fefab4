package observe

import (
	"context"
	"log/slog"
	"sync"

	"golang.org/x/time/rate"
)

const (
	logBurst       = 10
	logsPerSecond  = 2
	maxLogMessages = 256
)

// NewLimitedLog returns a logger for lines that strangers can cause. Of each
// constant message it passes a burst of 10 and then two a second, and a line
// that follows a gap says how many were dropped. Loggers derived from it share
// its limits. A nil log discards everything.
func NewLimitedLog(log *slog.Logger) *slog.Logger {
	if log == nil {
		return slog.New(slog.DiscardHandler)
	}
	return slog.New(limitedHandler{log.Handler(), new(table[string, allowance])})
}

type limitedHandler struct {
	slog.Handler
	allowances *table[string, allowance]
}

func (h limitedHandler) Handle(ctx context.Context, record slog.Record) error {
	dropped, ok := h.allowances.get(record.Message, maxLogMessages).take()
	if !ok {
		return nil
	}
	if dropped > 0 {
		record = record.Clone()
		record.AddAttrs(slog.Int("dropped", dropped))
	}
	return h.Handler.Handle(ctx, record)
}

func (h limitedHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return limitedHandler{h.Handler.WithAttrs(attrs), h.allowances}
}

func (h limitedHandler) WithGroup(name string) slog.Handler {
	return limitedHandler{h.Handler.WithGroup(name), h.allowances}
}

type allowance struct {
	mu      sync.Mutex
	limiter *rate.Limiter
	dropped int
}

// take reports whether a line may pass, and how many did not since the last that did.
func (a *allowance) take() (dropped int, ok bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.limiter == nil {
		a.limiter = rate.NewLimiter(logsPerSecond, logBurst)
	}
	allowed := a.limiter.Allow()
	if !allowed {
		a.dropped++
		return 0, false
	}
	dropped, a.dropped = a.dropped, 0
	return dropped, true
}
