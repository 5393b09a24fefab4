// Package sockettest makes connections and looks at the process's pipes, for tests.
package sockettest

import (
	"net"
	"runtime"
	"slices"
	"strings"
	"testing"

	"culvert/internal/socket"
)

// Pair returns the two ends of a connection on loopback, which last as long as the test.
// The first is adopted, where the system allows that.
func Pair(t testing.TB) (conn net.Conn, peer *net.TCPConn) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	dialled, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	accepted, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	conn = socket.Adopt(accepted)
	t.Cleanup(func() { _, _ = dialled.Close(), conn.Close() })
	return conn, dialled.(*net.TCPConn)
}

// AwaitBlocked returns once some goroutine waits in a call of the function with this name.
func AwaitBlocked(function string) {
	isThere := func(stack string) bool {
		return strings.Contains(stack, " [sync.") && strings.Contains(stack, function+"(")
	}
	for room := make([]byte, 1<<20); ; runtime.Gosched() {
		if stacks := string(room[:runtime.Stack(room, true)]); slices.ContainsFunc(strings.Split(stacks, "\n\n"), isThere) {
			return
		}
	}
}
