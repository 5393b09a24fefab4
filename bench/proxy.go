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
	// traced tells that its system calls are counted.
	traced bool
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
	harness.Check(t, p.save(t.Name()+".heap", "heap?gc=1"))
	return s
}

// profile starts a CPU profile that lasts d, rounded up to seconds, if profiles
// are wanted. It returns a function that waits for it.
func (p proxy) profile(t *testing.T, d time.Duration) (wait func()) {
	saved := make(chan error, 1)
	go func() { saved <- p.save(t.Name()+".cpu", fmt.Sprint("profile?seconds=", math.Ceil(d.Seconds()))) }()
	return func() { harness.Check(t, <-saved) }
}

func (p proxy) save(name, query string) error {
	if p.admin == "" {
		return nil
	}
	response, err := http.Get("http://" + p.admin + "/debug/pprof/" + query)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	profile, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s: %s", query, response.Status, profile)
	}
	if err := os.MkdirAll(options.profiles, 0o750); err != nil {
		return err
	}
	name = strings.NewReplacer("bench/", "", "/", "-", "#", "-", ",", "").Replace(name)
	return os.WriteFile(filepath.Join(options.profiles, name+".prof"), profile, 0o600)
}
