package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"culvert/internal/rule"
)

// Rule is one of a listener's rules, written as a phrase:
//
//	principal=batch-*,etl source=10.0.0.0/8 bytes-per-second=5MiB
type Rule struct{ rule.Rule }

// Rules is a listener's rules, in order.
type Rules []Rule

// Plain returns the rules as package rule takes them.
func (r Rules) Plain() (rules []rule.Rule) {
	for _, one := range r {
		rules = append(rules, one.Rule)
	}
	return rules
}

// matchKeys are the words that select clients and requests. Each takes a list.
var matchKeys = map[string]func(m *rule.Match, item string) error{
	"principal": func(m *rule.Match, item string) error { return addPattern(&m.Principal, item) },
	"client-id": func(m *rule.Match, item string) error { return addPattern(&m.ClientID, item) },
	"api":       func(m *rule.Match, item string) error { return addPattern(&m.API, item) },
	"topic":     func(m *rule.Match, item string) error { return addPattern(&m.Topic, item) },
	"group":     func(m *rule.Match, item string) error { return addPattern(&m.Group, item) },
	"broker":    func(m *rule.Match, item string) error { return addPattern(&m.Broker, item) },
	"source": func(m *rule.Match, item string) error {
		var network Network
		err := network.UnmarshalText([]byte(item))
		m.Source = append(m.Source, network.Prefix)
		return err
	},
}

// actionKeys are the words that say what a rule does. A switch has an empty value.
var actionKeys = map[string]func(r *rule.Rule, value string) error{
	"allow":                  func(r *rule.Rule, value string) error { return setVerdict(r, rule.Allow, value) },
	"deny":                   func(r *rule.Rule, value string) error { return setVerdict(r, rule.Deny, value) },
	"connections":            func(r *rule.Rule, value string) error { return setLimit(&r.Limits.Connections, value) },
	"connections-per-second": func(r *rule.Rule, value string) error { return setLimit(&r.Limits.ConnectionsPerSecond, value) },
	"bytes-per-second":       func(r *rule.Rule, value string) error { return setByteRate(&r.Limits.BytesPerSecond, value) },
	"per":                    func(r *rule.Rule, value string) error { return setPer(&r.Limits.Per, value) },

	"delay":       func(r *rule.Rule, value string) error { return setDuration(&r.Fault.Delay, value, longestDelay) },
	"throttle":    func(r *rule.Rule, value string) error { return setDuration(&r.Fault.Throttle, value, longestDelay) },
	"error":       func(r *rule.Rule, value string) error { return setError(&r.Fault, value) },
	"down":        func(r *rule.Rule, value string) error { return setSwitch(&r.Fault.Down, value) },
	"lose-answer": func(r *rule.Rule, value string) error { return setSwitch(&r.Fault.LoseAnswer, value) },
	"close":       func(r *rule.Rule, value string) error { return setSwitch(&r.Fault.Close, value) },
	"silence":     func(r *rule.Rule, value string) error { return setSwitch(&r.Fault.Silence, value) },
	"probability": func(r *rule.Rule, value string) error { return setProbability(&r.Occasion.Probability, value) },
	"seed":        func(r *rule.Rule, value string) error { return setCount(&r.Occasion.Seed, value, 0) },
	"times":       func(r *rule.Rule, value string) error { return setCount(&r.Occasion.Times, value, 1) },
	"after":       func(r *rule.Rule, value string) error { return setSpan(&r.Occasion.After, value) },
	"for":         func(r *rule.Rule, value string) error { return setSpan(&r.Occasion.For, value) },
}

// UnmarshalText reads a phrase.
func (r *Rule) UnmarshalText(text []byte) error {
	words, err := splitPhrase(string(text))
	if err != nil {
		return err
	}
	*r = Rule{rule.Rule{Text: joinPhrase(words)}}
	for _, w := range words {
		if err := r.set(w); err != nil {
			return err
		}
	}
	return r.check()
}

func (r *Rule) set(w word) (err error) {
	switch {
	case matchKeys[w.key] != nil:
		err = setMatch(&r.Match, w)
	case actionKeys[w.key] != nil:
		err = actionKeys[w.key](&r.Rule, w.value)
	default:
		keys := append(slices.Sorted(maps.Keys(matchKeys)), slices.Sorted(maps.Keys(actionKeys))...)
		return fmt.Errorf("unknown key %q; %s", w.key, closestKey(w.key, keys))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", w.key, err)
	}
	return nil
}

func (r *Rule) check() error {
	switch limited := r.Limits.Any(); {
	case r.Verdict == rule.NoVerdict && !limited && r.Fault == rule.Fault{}:
		return fmt.Errorf("the rule %q does nothing; add allow, deny, a limit such as connections=100 or a fault such as delay=2s", r.Text)
	case r.Verdict == rule.Deny && limited:
		return fmt.Errorf("the rule %q limits clients that it denies; remove one of the two", r.Text)
	case r.Limits.Per != rule.Together && !limited:
		return fmt.Errorf("the rule %q has no limit for per to divide; add one such as connections=100", r.Text)
	}
	return checkRequestRule(&r.Rule)
}

func setMatch(m *rule.Match, w word) error {
	items := slices.DeleteFunc(kong.SplitEscaped(w.value, ','), func(item string) bool { return strings.TrimSpace(item) == "" })
	if len(items) == 0 {
		return errors.New("it has no value; give one, with no space around the =")
	}
	for _, item := range items {
		if err := matchKeys[w.key](m, strings.TrimSpace(item)); err != nil {
			return err
		}
	}
	return nil
}

func addPattern(patterns *rule.Patterns, item string) error {
	if name, prefixed := strings.CutPrefix(item, "User:"); prefixed {
		return fmt.Errorf("write the name without the type that ACLs give it, as in %s", name)
	}
	*patterns = append(*patterns, rule.Pattern(item))
	return nil
}

func checkSwitch(value string) error {
	if value != "" {
		return fmt.Errorf("%q is not needed; the key stands alone in a flag, and takes true in a file", value)
	}
	return nil
}

func setVerdict(r *rule.Rule, verdict rule.Verdict, value string) error {
	if r.Verdict != rule.NoVerdict {
		return errors.New("a rule either allows or denies")
	}
	r.Verdict = verdict
	return checkSwitch(value)
}

var errZeroLimit = errors.New("it cannot be zero; to shut clients out, use deny")

func setLimit(limit *int, value string) error {
	n, err := parseCount(value)
	if err != nil {
		return err
	}
	*limit = n.(int)
	if *limit == 0 {
		return errZeroLimit
	}
	return nil
}

func setByteRate(rate *int, value string) error {
	var size Size
	if err := size.UnmarshalText([]byte(value)); err != nil {
		return err
	}
	if size < 1<<10 {
		return fmt.Errorf("%s is too little; give at least 1KiB", size)
	}
	*rate = int(size)
	return nil
}

func setPer(per *rule.Per, value string) error {
	*per = map[string]rule.Per{"source": rule.PerSource, "principal": rule.PerPrincipal, "client-id": rule.PerClientID}[value]
	if *per == rule.Together {
		return fmt.Errorf("%q is not a choice; use one of client-id, principal, source", value)
	}
	return nil
}
