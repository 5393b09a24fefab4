// Package chaos pauses, stops and kills real brokers under the same clients on
// several routes, through Culvert and direct, and fails if Culvert's fare worse.
// docs/chaos.md states the rules.
package chaos

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"culvert/test/clients"
	"culvert/test/harness"
)

// extraTurns bounds the turns that are added to settle a suspicion.
const extraTurns = 3

// route is a way to the brokers.
type route struct {
	name, bootstrap string
	proxy           *harness.Culvert
	// load is the route's application. The short form has none.
	load *clients.Load
}

type run struct {
	// whole is the test that owns what must outlive a turn.
	whole *testing.T
	kafka *harness.Kafka
	admin *kadm.Client
	// routes are a Culvert for each view, and last the direct one.
	routes []*route
	// These are the rows of the tables in the docs.
	harmRows, loadRows [][]string
}

func (r *run) views() []*route { return r.routes[:len(r.routes)-1] }
func (r *run) direct() *route  { return r.routes[len(r.routes)-1] }

// cell gives a figure for every route.
func (r *run) cell(figure func(*route) any) string {
	var figures []string
	for _, route := range r.routes {
		figures = append(figures, fmt.Sprint(figure(route)))
	}
	return strings.Join(figures, " / ")
}

func startRun(t *testing.T, views []harness.View) *run {
	kafka := harness.StartKafka(t, harness.KafkaOptions{Properties: []string{
		"auto.create.topics.enable=false",
		// At the default of 2 s, a pause of 8 s would be fenced or not by luck.
		"broker.heartbeat.interval.ms=250",
	}})
	r := &run{
		whole: t, kafka: kafka, admin: kafka.Admin(t),
		harmRows: [][]string{{"Fault", "Producer", "Lost", "Doubled", "Reordered", "Undelivered"}},
		loadRows: [][]string{{"Fault", "Errors", "Revocations", "Longest write, s", "Longest transaction, s", "Longest to read, s"}},
	}
	for _, view := range views {
		proxy := kafka.Culvert(t, view.Flags...)
		r.routes = append(r.routes, &route{name: view.Name, bootstrap: proxy.Addr, proxy: proxy})
		t.Logf("%s is at %s", view.Name, proxy.Addr)
	}
	r.routes = append(r.routes, &route{name: "direct", bootstrap: kafka.Direct()})
	return r
}

func TestChaos(t *testing.T) {
	if testing.Short() {
		// On no route does franz-go follow a recreated topic, and to see that takes 30 s.
		kinds = slices.DeleteFunc(kinds, func(k clients.Kind) bool { return k.Library == "franz-go" })
		r := startRun(t, harness.Views[:1])
		for _, f := range faults {
			if f.short {
				t.Run(f.name, func(t *testing.T) { r.endure(t, f, 1) })
			}
		}
		t.Log("\n" + harness.Table(r.harmRows))
		return
	}

	r := startRun(t, harness.Views)
	r.startLoads(t)
	for _, f := range faults {
		t.Run(f.name, func(t *testing.T) {
			start, turns := time.Now(), len(harness.BrokerIDs)
			if f.once {
				turns = 1
			}
			r.endure(t, f, turns)
			r.judgeLoads(t, f, start)
		})
	}
	figures := strings.Join([]string{harness.Table(r.harmRows), harness.Table(r.loadRows), harness.Table(r.finishLoads(t))}, "\n")
	t.Log("\n" + figures)
	if ranAll := len(r.loadRows) == 1+len(faults); ranAll && !t.Failed() {
		harness.Publish(t, "chaos.md", "figures", figures)
	}
}

// endure gives the brokers turns at a fault, and judges what it did to the producers.
func (r *run) endure(t *testing.T, f fault, turns int) {
	found := findings{}
	for n := 0; n < turns || n < turns+extraTurns && found.undecided(); n++ {
		broker := harness.Leader(int32(n + 1))
		t.Run(fmt.Sprint("broker ", broker), func(t *testing.T) { r.takeTurn(t, f, broker, found) })
		r.awaitLoads(t)
	}
	for charge, e := range found {
		if p := e.chance(); p < unlikely {
			t.Errorf("%v: Culvert is worse, with a chance of %.1g that it is luck: %+v", charge, p, e)
		} else if p < suspicious {
			t.Logf("%v: a chance of %.1g: %+v", charge, p, e)
		}
	}
	for _, k := range kinds {
		row, records := []string{f.name, k.String()}, 0
		for _, h := range clients.Harms {
			row = append(row, r.cell(func(route *route) any {
				total := found[charge{route.name, k, h}].total(throughCulvert)
				if route == r.direct() {
					total = found[charge{r.routes[0].name, k, h}].total(direct)
				}
				records += total
				return total
			}))
		}
		if records > 0 {
			r.harmRows = append(r.harmRows, row)
		}
	}
}
