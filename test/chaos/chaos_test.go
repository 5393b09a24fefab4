// Package chaos stops, kills and freezes real brokers, and kills Culvert, under
// load. One application goes through Culvert and its twin directly, at the same
// time, so that both meet the same faults.
package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"culvert/test/clients"
	"culvert/test/harness"
)

// outage is how long a frozen broker stays so, and how long a quiet phase lasts.
const outage = 15 * time.Second

type run struct {
	kafka *harness.Kafka
	admin *kadm.Client
	proxy *harness.Culvert
	// loads go through Culvert and directly.
	loads [2]*clients.Load
}

var routes = [2]string{"through Culvert", "direct"}

var phases = []struct {
	name  string
	fault func(*run, *testing.T)
}{
	{"No fault", func(*run, *testing.T) { time.Sleep(outage) }},
	{"Rolling restart", eachBroker(func(r *run, t *testing.T, id int32) {
		r.kafka.Stop(t, id)
		r.awaitProgress(t)
		r.kafka.Start(t, id)
	})},
	{"SIGKILL of each broker", eachBroker(func(r *run, t *testing.T, id int32) {
		r.kafka.Kill(t, id)
		r.awaitProgress(t)
		r.kafka.Start(t, id)
	})},
	{"SIGSTOP of each broker for 15 s", eachBroker(func(r *run, t *testing.T, id int32) {
		defer r.kafka.Freeze(t, id)()
		time.Sleep(outage)
	})},
	{"SIGKILL of Culvert, five times", func(r *run, t *testing.T) {
		for range 5 {
			r.proxy.Restart(t)
			r.awaitProgress(t)
		}
	}},
}

// eachBroker gives the brokers a turn each, so that every leader and coordinator is hit.
func eachBroker(fault func(*run, *testing.T, int32)) func(*run, *testing.T) {
	return func(r *run, t *testing.T) {
		for _, id := range harness.BrokerIDs {
			fault(r, t, id)
			harness.Eventually(t, "the cluster to heal", func() error { return r.heal(t.Context()) })
			r.awaitProgress(t)
		}
	}
}

// heal returns nil once all replicas are in sync and the preferred ones lead again.
func (r *run) heal(ctx context.Context) error {
	topics, err := r.admin.ListTopicsWithInternal(ctx)
	if err != nil {
		return err
	}
	misled := kadm.TopicsSet{}
	for _, topic := range topics {
		for _, p := range topic.Partitions {
			if len(p.ISR) < len(p.Replicas) {
				return fmt.Errorf("%s-%d has only %v in sync", p.Topic, p.Partition, p.ISR)
			}
			if p.Leader != p.Replicas[0] {
				misled.Add(p.Topic, p.Partition)
			}
		}
	}
	if len(misled) == 0 {
		return nil
	}
	_, err = r.admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, misled)
	return errors.Join(fmt.Errorf("leaders are still to move for %v", misled), err)
}

func (r *run) awaitProgress(t *testing.T) {
	t.Helper()
	for _, load := range r.loads {
		load.AwaitProgress(t)
	}
}

func TestChaos(t *testing.T) {
	kafka := harness.StartKafka(t, harness.KafkaOptions{})
	r := &run{kafka: kafka, admin: kafka.Admin(t), proxy: kafka.Culvert(t)}
	r.loads = [2]*clients.Load{clients.StartLoad(t, kafka, r.proxy.Addr), clients.StartLoad(t, kafka, kafka.Direct())}
	r.awaitProgress(t)

	stalls := [][]string{{"Fault", "Route", "Errors", "Longest write", "Longest transaction", "Longest to read"}}
	for _, phase := range phases {
		start := time.Now()
		phase.fault(r, t)
		for i, load := range r.loads {
			seen := load.Since(start)
			row := []string{phase.name, routes[i], fmt.Sprint(len(seen.Errors))}
			for _, kind := range []string{"acknowledged", "committed", "read"} {
				row = append(row, fmt.Sprintf("%.1f s", seen.Longest[kind].Seconds()))
			}
			stalls = append(stalls, row)
			t.Log(row, slices.Compact(seen.Errors))
		}
	}

	accounts := [][]string{{"Route", "Stored once, in order, and read", "Aborted and never read", "Outcome unknown", "Read twice"}}
	for i, load := range r.loads {
		a := load.Finish(t)
		accounts = append(accounts, []string{routes[i], fmt.Sprint(a.Stored), fmt.Sprint(a.Aborted), fmt.Sprint(a.Unknown), fmt.Sprint(a.Reread)})
	}
	figures := harness.Table(stalls) + "\n" + harness.Table(accounts)
	t.Log("\n" + figures)
	harness.Publish(t, "chaos.md", "figures", figures)
}
