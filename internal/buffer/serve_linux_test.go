//go:build linux && (amd64 || arm64)

package buffer

import (
	"bytes"
	"net"
	"runtime"
	"testing"
	"time"

	"culvert/internal/memory"
	"culvert/internal/socket"
	"culvert/internal/socket/sockettest"
)

func sendAside(peer net.Conn, b []byte) {
	go peer.Write(b) //nolint:errcheck // what arrives is looked at
}

func TestAReaderThatWaitsForMemoryHoldsNoWorker(t *testing.T) {
	budgets := memory.NewBudgets(256 << 10)
	var overdraft memory.Hold
	if err := budgets.NewAccount().Requests.Reserve(t.Context(), &overdraft, 1<<20); err != nil {
		t.Fatal(err)
	}
	defer overdraft.Release()
	conn, peer := sockettest.Connected(t)
	r := NewReader(conn)
	r.Ledger = &budgets.NewAccount().Requests
	r.Serve(t.Context(), func(f *Frame) error { f.Release(); return nil }, func(error) {})
	sendAside(peer, framed(make([]byte, 1<<20))[:2*headBytes])
	for !r.Ledger.Waiting() {
		runtime.Gosched()
	}
	if conn.HoldsWorker() {
		t.Error("the wait holds up other connections")
	}
}

func TestABurstThatCameInOneReadGivesUpItsWorker(t *testing.T) {
	conn, peer := sockettest.Connected(t)
	held := make(chan bool, 2)
	NewReader(conn).Serve(t.Context(), func(f *Frame) error {
		f.Release()
		held <- conn.HoldsWorker()
		time.Sleep(2 * time.Millisecond) // This stands for the work on thousands of frames.
		return nil
	}, func(error) {})
	sendAside(peer, bytes.Repeat(framed(nil), 2))
	if _, second := <-held, <-held; second {
		t.Error("a long turn goes on holding up other connections")
	}
}

// A read takes that lock when it owes the peer an alert or a new key.
func TestAStuckWriterLeavesTheLockOfTLSFree(t *testing.T) {
	_, conn := tlsPipe(t)
	w := NewWriter(conn, 0)
	defer w.Close()
	socket.LimitUnsent(conn, 1)
	for range 100 {
		for unsent := false; !unsent || w.Pending() == 0; _, unsent, _ = socket.Progress(conn) {
			if w.Pending() == 0 {
				m := NewMessage()
				m.B = append(m.B, make([]byte, recordBytes)...)
				w.Queue(m)
				w.Flush()
			}
			runtime.Gosched()
		}
		runtime.Gosched()
		if _, err := conn.Write(nil); err != nil {
			t.Fatal(err)
		}
	}
}
