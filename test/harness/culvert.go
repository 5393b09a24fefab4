package harness

import (
	"encoding/json"
	"flag"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

var otherBinary = flag.String("culvert", "", "the absolute path of a culvert to test, in place of this checkout's")

var build = sync.OnceValues(func() (string, error) {
	if *otherBinary != "" {
		return *otherBinary, nil
	}
	// A fixed place lets the go command skip the link when nothing has changed.
	binary := Path("bin", "test", "culvert")
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", binary, "./cmd/culvert")
	cmd.Dir = Path()
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build culvert: %w\n%s", err, output)
	}
	return binary, nil
})

// Binary builds culvert from this checkout, once, and returns its path.
func Binary(t testing.TB) string {
	t.Helper()
	binary, err := build()
	Check(t, err)
	return binary
}

// View is a way to show clients the brokers, with the flags that choose it.
type View struct {
	Name  string
	Flags []string
}

// Views are the default, in which clients that cope get the real broker ids, and one id for all.
var Views = []View{{"default", nil}, {"one id", []string{"--virtual-brokers", "1"}}}

// Culvert is a running culvert process.
type Culvert struct {
	*Process
	// Addr is where it listens for clients.
	Addr string
	args []string
}

// StartCulvert runs culvert with args plus a --listen on a free port.
func StartCulvert(t testing.TB, args ...string) *Culvert {
	t.Helper()
	addr := FreeAddr(t)
	return StartCulvertAt(t, addr, append(slices.Clip(args), "--listen", addr)...)
}

// StartCulvertAt runs culvert with exactly args, which make it listen on addr,
// and waits until it does. A panic in it fails the test.
func StartCulvertAt(t testing.TB, addr string, args ...string) *Culvert {
	t.Helper()
	c := &Culvert{Addr: addr, args: args}
	c.Restart(t)
	return c
}

// Restart kills the process, if it still runs, and starts another with the same arguments.
func (c *Culvert) Restart(t testing.TB) {
	t.Helper()
	if c.Process != nil {
		c.Kill()
	}
	p := Start(t, exec.Command(Binary(t), c.args...))
	t.Cleanup(func() {
		if _, trace, found := strings.Cut(p.Output(), "panic: "); found {
			t.Errorf("culvert panicked: %.4000s", trace)
		}
	})
	c.Process = p
	p.AwaitListening(t, c.Addr)
}

// Served is a line of Culvert's request log.
type Served struct {
	Time     time.Time `json:"time"`
	ClientID string    `json:"client_id"`
	API      string    `json:"api"`
	Outcome  string    `json:"outcome"`
}

// LogRequests holds the flags that Served needs.
var LogRequests = []string{"--log-level", "debug", "--log-format", "json"}

// Served returns the requests of one API that Culvert has answered so far.
func (c *Culvert) Served(api string) []Served {
	var requests []Served
	for line := range strings.Lines(c.Output()) {
		var entry struct {
			Served
			Msg string `json:"msg"`
		}
		if json.Unmarshal([]byte(line), &entry) == nil && entry.Msg == "request" && entry.API == api {
			requests = append(requests, entry.Served)
		}
	}
	return requests
}
