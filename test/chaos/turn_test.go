package chaos

import (
	"errors"
	"testing"
	"time"

	"culvert/test/clients"
	"culvert/test/harness"
)

const (
	// interval is the mean time between two records of a producer.
	interval = 600 * time.Millisecond
	// recovery is how long producers have to come back once the cluster is well.
	recovery = 30 * time.Second
)

var kinds = []clients.Kind{
	{Library: "Java", Mode: clients.Idempotent},
	{Library: "Java", Mode: clients.AcksAll},
	{Library: "Java", Mode: clients.AcksNone},
	{Library: "librdkafka", Mode: clients.Idempotent},
	{Library: "librdkafka", Mode: clients.AcksAll},
	{Library: "librdkafka", Mode: clients.AcksNone},
	{Library: "franz-go", Mode: clients.Idempotent},
	{Library: "sarama", Mode: clients.AcksAll},
	{Library: "KafkaJS", Mode: clients.AcksAll},
}

// charge names a harm that a view may do to a kind of producer.
type charge struct {
	View string
	Kind clients.Kind
	Harm clients.Harm
}

// findings is what the turns at one fault have shown.
type findings map[charge]evidence

// undecided tells whether something is suspicious while nothing is proven.
func (f findings) undecided() bool {
	least := 1.0
	for _, e := range f {
		least = min(least, e.chance())
	}
	return unlikely <= least && least < suspicious
}

// turn is one fault, met by new producers on a new topic. All routes write to
// the same partitions, so they meet every event at the same moment.
type turn struct {
	*run
	broker int32
	topic  string
	// Records count if they were sent from this time on.
	from time.Time
}

func (r *run) takeTurn(t *testing.T, f fault, broker int32, found findings) {
	tu := &turn{run: r, broker: broker, topic: r.kafka.Topic(t, clients.WriterPartitions)}
	var writers []clients.Writer
	for _, k := range kinds {
		for _, route := range r.routes {
			for range copies {
				writers = append(writers, clients.Writer{Kind: k, Bootstrap: route.bootstrap})
			}
		}
	}
	ledger := clients.StartWriters(t, r.kafka, tu.topic, interval, writers)
	ledger.AwaitFlow(t)

	began := time.Now()
	f.inflict(tu, t)
	ended := time.Now()
	r.kafka.AwaitHealth(t)
	t.Logf("the fault began at %s, ended %.1f s later, and the cluster was well after %.1f s",
		began.Format("15:04:05.000"), ended.Sub(began).Seconds(), time.Since(began).Seconds())
	until := awaitRecovery(t, ledger)
	if failures := ledger.Failures(); len(failures) > 0 {
		t.Logf("errors: %v", failures)
	}

	harms := map[clients.Writer][]map[clients.Harm]int{}
	for i, counts := range ledger.Harms(t, tu.from, until) {
		harms[writers[i]] = append(harms[writers[i]], counts)
	}
	calm := f.onlyDelays && !tu.leadersMoved(t)
	for _, view := range r.views() {
		for _, k := range kinds {
			for _, h := range clients.Harms {
				var s sample
				for side, route := range [...]*route{throughCulvert: view, direct: r.direct()} {
					for i, counts := range harms[clients.Writer{Kind: k, Bootstrap: route.bootstrap}] {
						s[side][i] = counts[h]
					}
				}
				c := charge{view.name, k, h}
				found[c] = found[c].with(s, calm || promised(k.Mode, h))
			}
		}
	}
}

// awaitRecovery returns the time until which records count. A producer that does
// not come back is left to the comparison, since a direct one may not either.
func awaitRecovery(t *testing.T, ledger *clients.Ledger) (until time.Time) {
	healed := time.Now()
	var stuck error
	harness.Eventually(t, "the producers to come back", func() error {
		if stuck = errors.Join(ledger.Settled(healed), ledger.Flowing(t, healed)); time.Since(healed) > recovery {
			return nil
		}
		return stuck
	})
	if stuck != nil {
		t.Log(stuck)
		return healed.Add(recovery / 2)
	}
	return healed
}

func (tu *turn) leadersMoved(t *testing.T) bool {
	topics, err := tu.admin.ListTopics(harness.Context(t), tu.topic)
	harness.Check(t, errors.Join(err, topics.Error()))
	for _, p := range topics[tu.topic].Partitions {
		if p.LeaderEpoch > 0 {
			return true
		}
	}
	return false
}
