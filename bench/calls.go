package main

import (
	"bufio"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"culvert/test/harness"
)

var (
	callsPerGiB      = metric{name: "system calls per GiB", unit: "count"}
	copiedPerGiB     = metric{name: "copied per GiB", unit: "MiB"}
	callsPerRequest  = metric{name: "system calls per request", unit: "count"}
	copiedPerRequest = metric{name: "copied per request", unit: "bytes"}
)

// copying lists the calls that move bytes between the kernel and a process's memory.
var copying = []int{
	unix.SYS_READ, unix.SYS_READV, unix.SYS_RECVFROM, unix.SYS_RECVMSG,
	unix.SYS_WRITE, unix.SYS_WRITEV, unix.SYS_SENDTO, unix.SYS_SENDMSG,
}

// callsGroup repeats rows of cost under a tracer, which would spoil their CPU figures.
func callsGroup() group {
	newRow := func(name, title string, work workload, metrics ...metric) row {
		traced := func(t *testing.T, e entrance) sample {
			e.proxy.traced = true
			return work(t, e)
		}
		paths := []path{plainHAProxy, bufferedHAProxy, splicedHAProxy, culvert(culvertName, 0), oneID}
		return row{name: name, title: title, columns: bottomless().columns(paths, traced), metrics: metrics}
	}
	return group{name: "calls", repeats: 1, prepare: needTracer, rows: []row{
		newRow("produce", "Produce, 8 KiB records", streaming(producing(), 1), copiedPerGiB, callsPerGiB),
		newRow("fetch", "Fetch, 8 KiB records", streaming(consuming, 1), copiedPerGiB, callsPerGiB),
		newRow("request", "16 clients, one small record at a time", roundTrips, callsPerRequest, copiedPerRequest),
	}}
}

const callEvent = "raw_syscalls:sys_exit"

func needTracer(t *testing.T) {
	if output, err := exec.Command("perf", "stat", "-e", callEvent, "true").CombinedOutput(); err != nil {
		t.Skipf("system calls are counted by perf, which needs root and tracefs: %v\n%s", err, output)
	}
}

// calls is what a process has asked of the kernel.
type calls struct{ count, copiedBytes float64 }

// trace records the process's system calls until stop is called, if they are wanted.
func (p proxy) trace(t *testing.T) (stop func() calls) {
	if !p.traced {
		return func() calls { return calls{} }
	}
	file := filepath.Join(t.TempDir(), "trace")
	// perf starts its command once it is recording, and stops when that ends.
	perf := exec.Command("perf", "record", "-q", "-m", "8M", "-e", callEvent, "-o", file, "-p", fmt.Sprint(p.pid), "--", "sh", "-c", "echo; cat")
	end, err := perf.StdinPipe()
	harness.Check(t, err)
	begun, err := perf.StdoutPipe()
	harness.Check(t, err)
	harness.Check(t, perf.Start())
	_, err = bufio.NewReader(begun).ReadByte()
	harness.Check(t, err)
	return func() calls {
		harness.Check(t, end.Close())
		harness.Check(t, perf.Wait())
		c := countCalls(harness.Run(t, exec.Command("perf", "script", "-F", "trace", "-i", file)))
		if c.count == 0 {
			t.Fatal("perf has recorded no system call")
		}
		return c
	}
}

// countCalls reads lines such as "NR 45 = 1024", which give a call's number and its result.
func countCalls(trace string) (c calls) {
	for line := range strings.Lines(trace) {
		var number, result int
		if _, err := fmt.Sscanf(strings.TrimSpace(line), "NR %d = %d", &number, &result); err != nil {
			continue
		}
		c.count++
		if slices.Contains(copying, number) {
			c.copiedBytes += float64(max(result, 0))
		}
	}
	return c
}
