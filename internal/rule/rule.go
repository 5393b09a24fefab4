// Package rule holds a listener's rules: which clients each one selects, and
// what it does to them. It knows no protocol, and package config reads the
// rules from flags and files.
//
// A listener has one Live, and each of its connections a Pass:
//
//	pass := live.NewPass(source)
//	defer pass.Release()
//	err := pass.Enter(ctx)                        // before TLS
//	err = pass.Identify(ctx, principal, clientID) // after the login, and while Outdated
//	pause := pass.Charge(rule.In, bytes)          // for each frame
package rule

import (
	"slices"
	"sync/atomic"
)

// Rule is a Match and what follows from it.
type Rule struct {
	// Text is the rule as a flag would give it. It names the rule in logs, and
	// tells that a reload has left it alone.
	Text string
	Match
	Verdict  Verdict
	Limits   Limits
	Fault    Fault
	Occasion Occasion
}

// Verdict says whether a client may connect. The first rule that selects the
// client and has a verdict decides. With none, it may. A rule that names
// requests says the same of those, and nothing of connections.
type Verdict uint8

// The verdicts.
const (
	NoVerdict Verdict = iota
	Allow
	Deny
)

// Limits hold for all clients that a rule selects, whatever other rules say. A
// zero is no limit.
type Limits struct {
	Connections, ConnectionsPerSecond int
	// BytesPerSecond holds for each Direction by itself.
	BytesPerSecond int
	Per            Per
}

// Any reports whether there is a limit.
func (l Limits) Any() bool { return l.Connections+l.ConnectionsPerSecond+l.BytesPerSecond > 0 }

// Per says which clients count together.
type Per uint8

// The ways to count.
const (
	Together Per = iota
	PerSource
	PerPrincipal
	PerClientID
)

// key keeps what tells the client from those that it does not count with.
func (p Per) key(s Subject) Subject {
	switch p {
	case PerSource:
		return Subject{Source: s.Source}
	case PerPrincipal:
		return Subject{Principal: s.Principal}
	case PerClientID:
		return Subject{ClientID: s.ClientID}
	default:
		return Subject{}
	}
}

// Set is one version of a listener's rules. It does not change.
type Set struct {
	Rules []Rule
	// ForRequests are those that act on single requests.
	ForRequests []*RequestRule

	meters []*meter // There is one for each rule.
}

// Live is the rules that are in force on a listener. The zero value has none,
// and so has a nil Live.
type Live struct {
	set     atomic.Pointer[Set]
	refused atomic.Uint64
}

var noRules = new(Set)

// Load returns the rules as they are now. The result differs after each Replace.
func (l *Live) Load() *Set {
	if l != nil {
		if set := l.set.Load(); set != nil {
			return set
		}
	}
	return noRules
}

// Replace puts other rules in force, for connected clients too. A rule whose
// text is unchanged keeps its counts. Calls must not overlap.
func (l *Live) Replace(rules []Rule) {
	old, next := l.Load(), &Set{Rules: rules}
	for _, r := range rules {
		m := newMeter(r)
		i := slices.IndexFunc(old.Rules, func(earlier Rule) bool { return earlier.Text == r.Text })
		if i >= 0 && !slices.Contains(next.meters, old.meters[i]) {
			m = old.meters[i]
		}
		next.meters = append(next.meters, m)
	}
	next.ForRequests = requestRules(rules, old.ForRequests)
	l.set.Store(next)
}

// Refused returns how many connections the rules have turned away or ended.
func (l *Live) Refused() uint64 { return l.refused.Load() }
