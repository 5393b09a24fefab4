package rule

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"
)

// Refusal is the reason why a rule turns a connection away.
type Refusal struct {
	Rule, Reason string
}

func (r *Refusal) Error() string { return fmt.Sprintf("the rule %q %s", r.Rule, r.Reason) }

// Pass is what the rules have granted one connection. Any goroutine may call
// Charge, Meters and BytesPerSecond, and one at a time the other methods.
// A nil Pass allows everything.
type Pass struct {
	live    *Live
	subject Subject
	named   bool // Identify has been called.
	set     *Set // The latest judgement went by these rules.
	tallies atomic.Pointer[[]*tally]
}

// NewPass returns the Pass of a connection from source, or nil for a nil Live.
func (l *Live) NewPass(source netip.Addr) *Pass {
	if l == nil {
		return nil
	}
	return &Pass{live: l, subject: Subject{Source: source}}
}

// Enter applies the rules that the client's address is enough for. It may wait
// for the connection's turn. Its error is a *Refusal, or the cause of ctx.
func (p *Pass) Enter(ctx context.Context) error {
	if p == nil {
		return nil
	}
	return p.judge(ctx, true)
}

// Identify is like Enter, for all rules. It must follow the client's login, if
// there is one, and come before anything is done on its behalf.
func (p *Pass) Identify(ctx context.Context, principal, clientID string) error {
	if p == nil {
		return nil
	}
	isNew := !p.named
	p.subject.Principal, p.subject.ClientID, p.named = principal, clientID, true
	return p.judge(ctx, isNew)
}

// Outdated reports whether Identify is due: it has not been called, or the names
// or the rules have changed since. It is cheap enough for each request.
func (p *Pass) Outdated(principal, clientID string) bool {
	return p != nil && (!p.named || p.set != p.live.Load() || p.subject.Principal != principal || p.subject.ClientID != clientID)
}

func (p *Pass) judge(ctx context.Context, isNew bool) error {
	p.set = p.live.Load()
	var wait time.Duration
	err := p.verdict()
	if err == nil {
		wait, err = p.count(isNew)
	}
	if err != nil {
		p.live.refused.Add(1)
		return err
	}
	if wait == 0 {
		return nil
	}
	select {
	case <-time.After(wait):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (p *Pass) verdict() error {
	for _, r := range p.set.Rules {
		switch {
		case r.Verdict == NoVerdict || r.NamesRequests() || !r.selectsSource(p.subject.Source):
		case !p.named && r.needsNames():
			if r.Verdict == Allow {
				return nil // The client's names may yet let it in.
			}
		case !r.Selects(p.subject):
		case r.Verdict == Allow:
			return nil
		default:
			return &Refusal{Rule: r.Text, Reason: "denies this client"}
		}
	}
	return nil
}

// count moves the connection to the tallies that it belongs in now. After a
// refusal it is in none.
func (p *Pass) count(isNew bool) (wait time.Duration, err error) {
	had := p.held()
	var next []*tally
	for i, r := range p.set.Rules {
		if !p.isLimitedBy(&r) {
			continue
		}
		m := p.set.meters[i]
		var has *tally
		if j := slices.IndexFunc(had, func(t *tally) bool { return t.meter == m }); j >= 0 {
			has = had[j]
		}
		t, turn, refusal := m.join(p.subject, has, isNew)
		if refusal != nil {
			leaveAll(next, had)
			p.Release()
			return 0, refusal
		}
		next, wait = append(next, t), max(wait, turn)
	}
	leaveAll(had, next)
	if len(had)+len(next) > 0 {
		p.tallies.Store(new(next))
	}
	return wait, nil
}

func (p *Pass) isLimitedBy(r *Rule) bool {
	needsNames := r.needsNames() || r.Limits.Per == PerPrincipal || r.Limits.Per == PerClientID
	return r.Limits.Any() && (p.named || !needsNames) && r.Selects(p.subject)
}

func leaveAll(tallies, except []*tally) {
	for _, t := range tallies {
		if !slices.Contains(except, t) {
			t.leave()
		}
	}
}

func (p *Pass) held() []*tally {
	if p != nil {
		if tallies := p.tallies.Load(); tallies != nil {
			return *tallies
		}
	}
	return nil
}

// Meters reports whether a rule limits the connection's bytes.
func (p *Pass) Meters() bool {
	return slices.ContainsFunc(p.held(), func(t *tally) bool { return t.meter.limits.BytesPerSecond > 0 })
}

// BytesPerSecond returns the lowest rate that holds for the connection, or math.MaxInt.
func (p *Pass) BytesPerSecond() int {
	lowest := math.MaxInt
	for _, t := range p.held() {
		lowest = min(lowest, cmp.Or(t.meter.limits.BytesPerSecond, lowest))
	}
	return lowest
}

// Charge counts bytes, and returns how long the connection must pause in that
// direction for its rates to hold.
func (p *Pass) Charge(direction Direction, bytes int) (pause time.Duration) {
	for _, t := range p.held() {
		pause = max(pause, t.charge(direction, bytes))
	}
	return pause
}

// Release gives up the connection's places.
func (p *Pass) Release() {
	if p != nil {
		leaveAll(p.held(), nil)
		p.tallies.Store(nil)
	}
}
