//go:build linux && (amd64 || arm64)

package buffer

import (
	"bytes"
	"net"
	"runtime"
	"testing"
	"time"

	"culvert/internal/memory"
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

// TLS writes from within a read when it owes the peer an alert or a new key, and the peer may not be reading.
func TestAWriteOfTLSItselfHoldsNoWorker(t *testing.T) {
	peer, conn := tlsPipe(t)
	r, held := NewReader(conn), make(chan bool)
	r.Serve(t.Context(), func(f *Frame) error {
		f.Release()
		_, err := conn.Write([]byte{0})
		held <- r.polled.HoldsWorker()
		return err
	}, func(error) {})
	sendAside(peer, framed(nil))
	if <-held {
		t.Error("the write could have held up other connections")
	}
}

func TestAReaderThatWaitsForAWriterHoldsNoWorker(t *testing.T) {
	conn, peer := sockettest.Connected(t)
	unread, _ := net.Pipe()
	r, w := NewReader(conn), NewWriter(unread, 0)
	defer w.Close()
	r.Serve(t.Context(), func(f *Frame) error {
		defer f.Release()
		w.Forward(f)
		r.WaitBelow(w, 0)
		return nil
	}, func(error) {})
	sendAside(peer, framed(nil))
	sockettest.AwaitBlocked("WaitBelow")
	if conn.HoldsWorker() {
		t.Error("the wait holds up other connections")
	}
}

func TestAWriteOfTLSThatWaitsForABatchHoldsNoWorker(t *testing.T) {
	peer, conn := tlsPipe(t)
	r, batch := NewReader(conn), batchingUnder(conn)
	batch.mu.Lock()
	defer batch.mu.Unlock()
	r.Serve(t.Context(), func(f *Frame) error {
		f.Release()
		_, err := conn.Write([]byte{0})
		return err
	}, func(error) {})
	sendAside(peer, framed(nil))
	sockettest.AwaitBlocked("(*batching).Write")
	if r.polled.HoldsWorker() {
		t.Error("the wait holds up other connections")
	}
}
