package harness

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"
)

// verdict records what a test would have been told.
type verdict struct {
	testing.TB
	cleanup func()
	message string
}

func (v *verdict) Cleanup(f func())                  { v.cleanup = f }
func (v *verdict) Errorf(format string, args ...any) { v.message = fmt.Sprintf(format, args...) }

func dial(t *testing.T, addr, message string) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	_, err = io.WriteString(conn, message)
	Check(t, err)
	return conn
}

func TestTrapFailsOnlyTheTestsThatWereRunning(t *testing.T) {
	addr := FreeAddr(t)
	trap := NewTrap(t, addr)
	during, after := new(verdict), new(verdict)
	trap.Guard(during)
	_, _ = io.ReadAll(dial(t, addr, "stray-client"))
	trap.Guard(after)

	during.cleanup()
	after.cleanup()
	if !strings.Contains(during.message, "stray-client") || after.message != "" {
		t.Errorf("the test that ran was told %q, and a later one %q", during.message, after.message)
	}
}

func TestRelayPassesOnACloseUnlessStranded(t *testing.T) {
	target, accepted := FreeAddr(t), make(chan net.Conn, 1)
	serve(t, target, func(conn net.Conn) { accepted <- conn })
	relay := NewRelay(t, target)
	relay.SetDelay(time.Millisecond)

	Check(t, dial(t, relay.Addr, "hello").Close())
	if got, err := io.ReadAll(<-accepted); string(got) != "hello" || err != nil {
		t.Errorf("the target read %q, %v", got, err)
	}

	client, server := dial(t, relay.Addr, "x"), <-accepted
	_, err := server.Read(make([]byte, 1))
	Check(t, err)
	relay.Strand()
	_, err = io.ReadAll(client)
	Check(t, err)
	Check(t, server.SetReadDeadline(time.Now().Add(100*time.Millisecond)))
	if _, err := server.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the target of a stranded connection read %v", err)
	}
}
