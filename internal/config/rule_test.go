package config

import (
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"culvert/internal/rule"
)

const withRules = "kafka:\n  - brokers: a:9092\n    rules:\n      - "

func TestFormsOfOneRule(t *testing.T) {
	t.Setenv("TEAM", "etl")
	const text = `principal="etl,big team,a\\,b" source=10.0.0.0/8 allow bytes-per-second=5MiB per=principal`
	want := []rule.Rule{{
		Text: text, Verdict: rule.Allow, Limits: rule.Limits{BytesPerSecond: 5 << 20, Per: rule.PerPrincipal},
		Match: rule.Match{Principal: rule.Patterns{"etl", "big team", "a,b"}, Source: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}},
	}}
	for _, form := range []string{
		text,
		"'  " + strings.ReplaceAll(text, " allow ", "\tallow   ") + "'",
		`{principal: ["${TEAM}", big team, "a,b"], source: 10.0.0.0/8, allow: true, bytes-per-second: 5MiB, per: principal}`,
	} {
		config, err := load(t, withRules+form)
		if err != nil {
			t.Errorf("%s: %v", form, err)
		} else if got := config.Listeners[0].Common().Rules.Plain(); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: read as %+v", form, got)
		}
	}
}

func TestABadRuleNamesItsLineAndCause(t *testing.T) {
	for form, want := range map[string]string{
		"principal=a":                    "does nothing",
		"{client_id: a, deny: true}":     `did you mean "client-id"`,
		"principal = a deny":             "cannot read",
		"principal= deny":                "has no value",
		"{principal: , deny: true}":      "has no value",
		"{deny: false}":                  "is not needed",
		"principal=User:alice deny":      "as in alice",
		"source=10.0.0/8 deny":           "is not a network",
		"allow deny":                     "either allows or denies",
		"deny connections=1":             "limits clients that it denies",
		"connections=0":                  "use deny",
		"connections=1 connections=2":    "stands twice",
		"bytes-per-second=5":             "too little",
		"allow per=source":               "no limit for per",
		"connections=1 per=host":         "is not a choice",
		"{source: {a: b}, deny: true}":   "expected a plain value",
		`'principal="a b deny'`:          "cannot read",
		"{bytes-per-second: 5 MiB/week}": "is not a size",
	} {
		if _, err := load(t, withRules+form); err == nil || !strings.Contains(err.Error(), "c.yaml:4: rules: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: error %v, want %q", form, err, want)
		}
	}
}

func FuzzRule(f *testing.F) {
	f.Add(`principal="a \"b\",c\\,d" source=::1 connections=3 per=source`)
	f.Fuzz(func(t *testing.T, text string) {
		var first, second Rule
		if err := first.UnmarshalText([]byte(text)); err != nil {
			return
		}
		if err := second.UnmarshalText([]byte(first.Text)); err != nil || !reflect.DeepEqual(first, second) {
			t.Errorf("%q is shown as %q, which reads differently: %v", text, first.Text, err)
		}
	})
}
