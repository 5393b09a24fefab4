package main

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"culvert/test/harness"
)

const (
	kiB = 1 << 10
	miB = 1 << 20
	giB = 1 << 30
)

// A proxy is the process whose cost is measured. The zero value is none.
type proxy struct {
	pid int
	// admin is where it serves profiles, if they are wanted.
	admin string
}

// cpu reads the process's CPU clock: the nanoseconds that all its threads have
// run, in the kernel too.
func (p proxy) cpu(t *testing.T) time.Duration {
	if p.pid == 0 {
		return 0
	}
	var now unix.Timespec
	harness.Check(t, unix.ClockGettime(int32(^p.pid<<3|2), &now)) // The id that clock_getcpuclockid(3) gives.
	return time.Duration(now.Nano())
}

// withMemory adds the process's memory to s.
func (p proxy) withMemory(t *testing.T, s sample) sample {
	if p.pid == 0 {
		return s
	}
	process, err := procfs.NewProc(p.pid)
	harness.Check(t, err)
	status, err := process.NewStatus()
	harness.Check(t, err)
	s[resident], s[peakResident] = float64(status.VmRSS)/miB, float64(status.VmHWM)/miB
	p.save(t, "heap", "heap?gc=1")
	return s
}

// watch lets d pass, or with a CPU profile the next whole number of seconds.
func (p proxy) watch(t *testing.T, d time.Duration) {
	if p.admin == "" {
		time.Sleep(d)
	}
	p.save(t, "cpu", fmt.Sprint("profile?seconds=", math.Ceil(d.Seconds())))
}

func (p proxy) save(t *testing.T, kind, query string) {
	if p.admin == "" {
		return
	}
	response, err := http.Get("http://" + p.admin + "/debug/pprof/" + query)
	harness.Check(t, err)
	defer response.Body.Close()
	profile, err := io.ReadAll(response.Body)
	harness.Check(t, err)
	if response.StatusCode != http.StatusOK {
		t.Fatalf("%s profile: %s: %s", kind, response.Status, profile)
	}
	name := strings.NewReplacer("bench/", "", "/", "-", "#", "-", ",", "").Replace(t.Name())
	harness.Check(t, os.MkdirAll(options.profiles, 0o750))
	harness.Check(t, os.WriteFile(filepath.Join(options.profiles, name+"."+kind+".prof"), profile, 0o600))
}
