package main

import (
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"culvert/test/harness"
)

// A size is that of a growth trial, in which every request names every partition.
type size struct{ clients, brokers, partitions int }

func growthGroup() group {
	narrow, wide := size{1, brokers, 1000}, size{1, brokers, 10_000}
	return group{name: "growth", repeats: 7, rows: []row{
		growthRow("clients", "200 to 2,000 clients, Produce", produceTo, size{200, brokers, brokers}, size{2000, brokers, brokers}),
		growthRow("brokers", "3 to 30 brokers, Produce", produceTo, size{16, 3, 3}, size{16, 30, 30}),
		growthRow("brokers-fetch", "3 to 30 brokers, Fetch", fetchFrom, size{16, 3, 3}, size{16, 30, 30}),
		growthRow("produce", "1,000 to 10,000 partitions, Produce", produceTo, narrow, wide),
		growthRow("fetch", "1,000 to 10,000 partitions, Fetch", fetchFrom, narrow, wide),
		growthRow("offsets", "1,000 to 10,000 partitions, ListOffsets", listOffsetsOf, narrow, wide),
		growthRow("metadata", "1,000 to 10,000 partitions, Metadata", metadataOf, narrow, wide),
	}}
}

func growthRow(name, title string, newExchange func(int, batchShape) exchange, usual, tenfold size) row {
	small, large := usual.column("Usual size", newExchange), tenfold.column("Ten times", newExchange)
	return row{
		name: name, title: title,
		columns: []column{small, large},
		metrics: []metric{cpuPerRound, peakResident},
		bars: []bar{
			{metric: cpuPerRound, subject: large.name, baseline: small.name, limit: 11, stretch: 10},
			{metric: peakResident, subject: large.name, baseline: small.name, limit: 10},
		},
	}
}

// column measures whole rounds, in each of which all clients ask at once until
// they have been served as many partitions as there are.
func (s size) column(name string, newExchange func(int, batchShape) exchange) column {
	return column{name, func(t *testing.T) sample {
		e := culvert(name, 0).open(t, serving(s.brokers, s.partitions, singleRecord).start(t, false))
		ctx := harness.Context(t)
		var turns []func() error
		for range s.clients {
			conn, ask, owed := harness.Dial(t, e.bootstrap, "bench"), newExchange(s.partitions, singleRecord), 0
			turns = append(turns, func() error {
				for owed += s.partitions; owed > 0; {
					served, err := ask(ctx, conn)
					if err != nil {
						return err
					}
					owed -= served
				}
				return nil
			})
		}
		round := func(atOnce int) {
			var clients errgroup.Group
			clients.SetLimit(atOnce)
			for _, turn := range turns {
				clients.Go(turn)
			}
			harness.Check(t, clients.Wait())
		}
		round(arrivalsAtOnce)
		round(s.clients)

		from, rounds := e.proxy.read(t, 0), int64(0)
		defer e.proxy.profile(t, options.duration)()
		for ; time.Since(from.at) < options.duration; rounds++ {
			round(s.clients)
		}
		w := e.proxy.read(t, rounds).since(from)
		return e.proxy.withMemory(t, sample{cpuPerRound: 1000 * w.cpu.Seconds() / w.work})
	}}
}
