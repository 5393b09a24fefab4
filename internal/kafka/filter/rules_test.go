package filter

import (
	"log/slog"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/buffer"
	"culvert/internal/kafka/api"
	"culvert/internal/kafka/wire"
	"culvert/internal/observe"
	"culvert/internal/rule"
)

// oneLeader is a cluster in which broker 1 leads everything.
type oneLeader struct{}

func (oneLeader) TopicName(topic wire.Topic) string { return topic.Name }
func (oneLeader) BrokerOf(api.Target) int32         { return 1 }

// oneID is as much of a view as the filters ask for.
type oneID struct{ api.View }

func (oneID) Real() bool   { return false }
func (oneID) Meant() int32 { return -1 }

// rig is the filters of one connection, and what they report to.
type rig struct {
	observe.Listener
	rules rule.Live
	chain Chain
}

func newRig(rules ...rule.Rule) *rig {
	g := new(rig)
	g.rules.Replace(rules)
	g.SetRules(&g.rules)
	g.SetAccessLog(func(*observe.Access) {})
	g.chain = NewChain(Options{Rules: &g.rules}, Connection{Directory: oneLeader{}, Observer: g.Connect(netip.AddrPort{}), Log: slog.New(slog.DiscardHandler)})
	return g
}

// askFor passes a Metadata request through the filters. The cluster's one topic is orders.
func (g *rig) askFor(topics ...string) *api.Request {
	req := kmsg.NewPtrMetadataRequest()
	for _, topic := range topics {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	r := &api.Request{Client: &api.Client{View: oneID{}}, Descriptor: api.Lookup(req.Key()), Decoded: req}
	r.Key, r.Frame, r.Parts = req.Key(), buffer.NewFrame(), append(api.PartsOf(req), api.Part{})
	g.chain.Prepare(r)
	g.chain.Request(r)
	r.Response = &kmsg.MetadataResponse{Topics: []kmsg.MetadataResponseTopic{
		{Topic: new("orders"), Partitions: []kmsg.MetadataResponseTopicPartition{{Leader: 1}, {Partition: 1, Leader: 1}}},
	}}
	g.chain.Response(r)
	return r
}

func (g *rig) harmedNow() bool {
	troubles := g.Clients()[0].Troubles
	return len(troubles) > 0 && troubles[len(troubles)-1].Last.Equal(time.Now())
}

func TestAFaultCountsForAsLongAsItHoldsItsClientUp(t *testing.T) {
	forAMinute := rule.Occasion{For: time.Minute}
	for name, r := range map[string]rule.Rule{
		"silence":  {Fault: rule.Fault{Silence: true}, Occasion: forAMinute},
		"delay":    {Fault: rule.Fault{Delay: time.Minute}},
		"throttle": {Fault: rule.Fault{Throttle: time.Minute}},
		"down":     {Fault: rule.Fault{Down: true}, Occasion: forAMinute, Match: rule.Match{Broker: rule.Patterns{"1"}}},
	} {
		synctest.Test(t, func(t *testing.T) {
			g := newRig(r)
			g.askFor("orders")
			time.Sleep(time.Minute - time.Second)
			during := g.harmedNow()
			time.Sleep(time.Second)
			if hits := g.Rules()[0].Hits; !during || g.harmedNow() || hits != 1 {
				t.Errorf("%s: harmed during it %t, and after it %t, with %d hits", name, during, g.harmedNow(), hits)
			}
		})
	}
}

func TestToListAllTopicsWhileABrokerLooksDownIsNoLastingHarm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(rule.Rule{Fault: rule.Fault{Down: true}, Match: rule.Match{Broker: rule.Patterns{"1"}}})
		g.askFor()
		time.Sleep(time.Second)
		if hits := g.Rules()[0].Hits; g.harmedNow() || hits != 1 {
			t.Errorf("harmed %t, with %d hits", g.harmedNow(), hits)
		}
	})
}

func TestADenialIsMarkedForTheAuditTrail(t *testing.T) {
	g := newRig(
		rule.Rule{Text: "deny", Verdict: rule.Deny, Match: rule.Match{Topic: rule.Patterns{"secret"}}},
		rule.Rule{Text: "down", Fault: rule.Fault{Down: true}, Match: rule.Match{Broker: rule.Patterns{"1"}}})
	if d := g.askFor("orders").Detail; d.Refused || d.Rule != "down" {
		t.Errorf("without a denial: %+v", d)
	}
	if d := g.askFor("orders", "secret").Detail; !d.Refused || d.Rule != "deny" {
		t.Errorf("with one: %+v", d)
	}
}
