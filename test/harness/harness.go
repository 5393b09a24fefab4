// Package harness runs the culvert binary, real brokers and real clients for
// black-box tests. Everything listens on loopback and ends with its test.
//
//	kafka := harness.StartKafka(t, harness.KafkaOptions{})
//	proxy := kafka.Culvert(t, "--read-only")
//	out := kafka.Tool(t, "topics", "--bootstrap-server", proxy.Addr, "--list")
package harness

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"path/filepath"
	"regexp"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Patience bounds every wait. It is long because the brokers, the clients and
// the proxy may share two cores.
var Patience = 3 * time.Minute

func init() { flag.DurationVar(&Patience, "patience", Patience, "how long a test waits for anything") }

// Ports come from below the range that kernels give to outgoing connections,
// so that none is taken between choosing it and binding it.
const firstPort, portCount = 20000, 12000

var portCursor = func() *atomic.Int64 {
	cursor := new(atomic.Int64)
	cursor.Store(rand.Int64N(portCount))
	return cursor
}()

// Path joins elem to the root of the repository.
func Path(elem ...string) string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", filepath.Join(elem...))
}

// Loopback is the address of a port on 127.0.0.1.
func Loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }

// FreeAddr returns a loopback address that nothing listens on.
func FreeAddr(t testing.TB) string {
	t.Helper()
	return Loopback(FreePorts(t, 1))
}

// FreePorts returns the first of n consecutive ports that nothing listens on.
func FreePorts(t testing.TB, n int) int {
	t.Helper()
	for range 100 {
		first := firstPort + int(portCursor.Add(int64(n))%portCount)
		if bindable(first-n, n) {
			return first - n
		}
	}
	t.Fatalf("found no %d free ports in a row", n)
	return 0
}

func bindable(first, n int) bool {
	for port := first; port < first+n; port++ {
		listener, err := net.Listen("tcp", Loopback(port))
		if err != nil {
			return false
		}
		_ = listener.Close()
	}
	return true
}

var notInNames = regexp.MustCompile(`[^A-Za-z0-9]+`)

// Name returns a topic or group name that is unique and tells which test uses it.
func Name(t testing.TB) string {
	return fmt.Sprintf("%s-%06x", notInNames.ReplaceAllString(t.Name(), "-"), rand.N(1<<24))
}

// Eventually calls check until it returns nil, and fails the test with the
// last error once Patience has run out.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s: %v", what, err)
		}
		time.Sleep(pause)
	}
}

// Check fails the test at once if err is not nil.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Subtest is a named part of a test.
type Subtest struct {
	Name string
	Run  func(t *testing.T)
}

// Together runs subtests at the same time and waits for them. Unlike
// t.Parallel it is not limited to a test per core, which suits tests that wait.
func Together(t *testing.T, subtests ...Subtest) {
	t.Helper()
	var running sync.WaitGroup
	for _, subtest := range subtests {
		running.Go(func() { t.Run(subtest.Name, subtest.Run) })
	}
	running.Wait()
}
