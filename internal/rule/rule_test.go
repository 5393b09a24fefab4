package rule

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"
)

var (
	inside, outside = netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("192.0.2.1")
	office          = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}
)

func liveWith(rules ...Rule) *Live {
	live := new(Live)
	live.Replace(rules)
	return live
}

// connect returns the stage at which the client is refused, or "served".
func connect(t *testing.T, live *Live, s Subject) (*Pass, string) {
	t.Helper()
	pass := live.NewPass(s.Source)
	stage, err := "at the door", pass.Enter(t.Context())
	if err == nil {
		stage, err = "by name", pass.Identify(t.Context(), s.Principal, s.ClientID)
	}
	if err == nil {
		return pass, "served"
	}
	if _, ok := errors.AsType[*Refusal](err); !ok {
		t.Error(err)
	}
	return pass, stage
}

func expect(t *testing.T, live *Live, s Subject, want string) *Pass {
	t.Helper()
	pass, got := connect(t, live, s)
	if got != want {
		t.Errorf("%v: %s, want %s", s, got, want)
	}
	return pass
}

func TestTheFirstVerdictDecides(t *testing.T) {
	live := liveWith(
		Rule{Text: "1", Match: Match{ClientID: Patterns{"legacy-*"}}, Verdict: Deny},
		Rule{Text: "2", Match: Match{Source: office, Principal: Patterns{"alice", "bob"}}, Verdict: Allow},
		Rule{Text: "3", Verdict: Deny},
	)
	expect(t, live, Subject{Source: inside, Principal: "bob"}, "served")
	expect(t, live, Subject{Source: inside, Principal: "bob", ClientID: "legacy-1"}, "by name")
	expect(t, live, Subject{Source: inside, Principal: "eve"}, "by name")
	expect(t, live, Subject{Source: outside, Principal: "bob"}, "at the door")
	if got := live.Refused(); got != 3 {
		t.Errorf("%d refusals were counted", got)
	}
	expect(t, nil, Subject{}, "served")
}

func TestConnectionsAreCountedOnceAndGivenBack(t *testing.T) {
	live := liveWith(
		Rule{Text: "all", Limits: Limits{Connections: 3}},
		Rule{Text: "each", Limits: Limits{Connections: 1, Per: PerPrincipal}},
	)
	alice := expect(t, live, Subject{Principal: "alice"}, "served")
	expect(t, live, Subject{Principal: "alice"}, "by name")
	bob := expect(t, live, Subject{Principal: "bob"}, "served")
	if err := bob.Identify(t.Context(), "carol", ""); err != nil {
		t.Error(err)
	}
	expect(t, live, Subject{Principal: "bob"}, "served")
	expect(t, live, Subject{Principal: "dan"}, "at the door")
	alice.Release()
	alice.Release()
	expect(t, live, Subject{Principal: "alice"}, "served")
	expect(t, live, Subject{Principal: "dan"}, "at the door")
}

func TestAReloadKeepsCountsAndReachesConnectedClients(t *testing.T) {
	one := Rule{Text: "one", Limits: Limits{Connections: 1}}
	live := liveWith(one)
	pass := expect(t, live, Subject{Principal: "alice"}, "served")
	if pass.Outdated("alice", "") || !pass.Outdated("alice", "other") {
		t.Error("Outdated does not follow the names")
	}
	live.Replace([]Rule{one})
	expect(t, live, Subject{}, "at the door")
	if err := pass.Identify(t.Context(), "alice", ""); err != nil {
		t.Errorf("an unchanged rule ended a client: %v", err)
	}
	live.Replace([]Rule{{Text: "deny", Verdict: Deny}})
	if err := pass.Identify(t.Context(), "alice", ""); err == nil {
		t.Error("a new deny left a client connected")
	}
}

func TestNewConnectionsQueueAndThenAreRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		live := liveWith(Rule{Text: "rate", Limits: Limits{ConnectionsPerSecond: 10}})
		began, outcomes := time.Now(), make(chan string)
		for range 100 {
			go func() {
				_, outcome := connect(t, live, Subject{})
				outcomes <- outcome
			}()
		}
		counts := map[string]int{}
		for range 100 {
			counts[<-outcomes]++
		}
		if took := time.Since(began); counts["served"] != 60 || took != longestQueue {
			t.Errorf("%v within %v", counts, took)
		}
	})
}

func TestBytesAreSharedAndOutlastAReconnect(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		live := liveWith(Rule{Text: "rate", Limits: Limits{BytesPerSecond: 1000, Per: PerClientID}})
		first := expect(t, live, Subject{ClientID: "a"}, "served")
		if pause := first.Charge(In, 3000); pause != 2*time.Second || !first.Meters() {
			t.Errorf("the pause is %v", pause)
		}
		first.Release()
		for i := range 10 * minSweep {
			expect(t, live, Subject{ClientID: fmt.Sprint(i)}, "served").Release()
		}
		if kept := len(live.Load().meters[0].tallies); kept > minSweep {
			t.Errorf("%d tallies are kept", kept)
		}
		second := expect(t, live, Subject{ClientID: "a"}, "served")
		if in, out := second.Charge(In, 1000), second.Charge(Out, 1000); in != 3*time.Second || out != 0 {
			t.Errorf("the pauses are %v and %v", in, out)
		}
	})
}

func FuzzPattern(f *testing.F) {
	for _, seed := range [][2]string{{"a*a", "a"}, {"a*b*c", "a/bb/c"}, {"*", ""}, {"a.c", "abc"}, {"*ab*b", "ab"}, {"a", "ab"}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, pattern, name string) {
		model, err := regexp.Compile(`(?s)^` + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + `$`)
		if err == nil && utf8.ValidString(name) && Pattern(pattern).Fits(name) != model.MatchString(name) {
			t.Errorf("%q and %q", pattern, name)
		}
	})
}
