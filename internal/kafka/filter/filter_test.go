package filter

import (
	"net/netip"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/api"
	"culvert/internal/observe"
	"culvert/internal/rule"
)

// passProduce takes a Produce through the filters of a listener with these rules.
func passProduce(rules ...rule.Rule) func() Need {
	live := new(rule.Live)
	live.Replace(rules)
	chain := NewChain(Options{Rules: live}, Connection{Observer: new(observe.Listener).Connect(netip.AddrPort{})})
	r := &api.Request{Client: new(api.Client), Descriptor: api.Lookup(kmsg.Produce.Int16())}
	return func() Need {
		need := chain.Prepare(r)
		chain.Request(r)
		chain.Response(r)
		return need
	}
}

var noDeletes = rule.Rule{Match: rule.Match{API: rule.Patterns{"DeleteTopics"}}, Verdict: rule.Deny}

func TestFiltersThatDoNotApplyReadAndAllocateNothing(t *testing.T) {
	for _, pass := range []func() Need{passProduce(), passProduce(noDeletes)} {
		if allocations := testing.AllocsPerRun(100, func() { pass() }); allocations != 0 || pass() != Nothing {
			t.Errorf("%v allocations, and the need %d", allocations, pass())
		}
	}
}

func BenchmarkIdleFilters(b *testing.B) {
	for pass := passProduce(); b.Loop(); {
		pass()
	}
}
