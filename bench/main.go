// Bench measures Culvert beside a direct connection, HAProxy and Pulsar's Java
// proxy, and writes the tables and the charts of docs/performance.md. It needs Linux.
//
//	go run .                                 everything
//	go run . -rows cost/fetch -repeats 1     one row, printed only
//	go run . -rows cost -profile /tmp/p      with profiles of Culvert
package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime/debug"
	"testing"
	"time"
)

// options holds the flags.
var options struct {
	rows, paths regexp.Regexp
	repeats     int
	duration    time.Duration
	binaries    []string
	profiles    string
	write, list bool
}

func main() {
	parseFlags()
	groups := allGroups()
	if options.list {
		for _, g := range groups {
			for _, r := range g.rows {
				fmt.Printf("%-30s %s\n", g.name+"/"+r.name, r.title)
			}
		}
		return
	}

	// The clients and the embedded brokers allocate every byte they move, and
	// their collector would otherwise take the cores from what is measured.
	debug.SetGCPercent(400)

	// The harness cleans up and fails through package testing, so the run is a test.
	testing.Init()
	_ = flag.CommandLine.Parse(nil)
	testing.Main(regexp.MatchString, []testing.InternalTest{{
		Name: "bench",
		F:    func(t *testing.T) { run(t, groups) },
	}}, nil, nil)
}

func allGroups() []group {
	return []group{
		costGroup(), callsGroup(), tlsGroup(), watchingGroup(), tunnelGroup(), kafkaGroup(), pulsarGroup(), growthGroup(),
		neighboursGroup(), pulsarNeighboursGroup(), crowdGroup(),
	}
}

func parseFlags() {
	all := regexp.MustCompile("")
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	flags.TextVar(&options.rows, "rows", all, "run only the rows whose GROUP/ROW matches this `regexp`")
	flags.TextVar(&options.paths, "paths", all, "run only the columns whose heading matches this `regexp`")
	flags.BoolVar(&options.list, "list", false, "list the rows")
	flags.IntVar(&options.repeats, "repeats", 0, "trials per figure, in place of each row's own number")
	flags.DurationVar(&options.duration, "duration", time.Second, "measured time of a trial; rows with a tunnel or a JVM take a multiple")
	flags.Func("culvert", "measure this `binary` in place of the checkout; repeat it to compare several", func(path string) error {
		options.binaries = append(options.binaries, path)
		_, err := os.Stat(path)
		return err
	})
	flags.StringVar(&options.profiles, "profile", "", "save a CPU and a heap profile of each of Culvert's trials in this `directory`")
	flags.BoolVar(&options.write, "write", false, "write each group that ran whole into docs/performance.md, as a run without flags does")
	_ = flags.Parse(os.Args[1:])
	if flags.NArg() > 0 || options.repeats < 0 || options.duration <= 0 {
		flags.Usage()
		os.Exit(2)
	}
	options.write = options.write || flags.NFlag() == 0
}
