package harness

import (
	"net"
	"slices"
	"sync"
	"testing"
	"time"
)

// Trap listens on addresses that nobody should dial, and remembers who did.
type Trap struct {
	mu     sync.Mutex
	visits []*visit
}

type visit struct {
	addr string
	// opening holds the first bytes sent, among them a Kafka client's id. It
	// may be read once read is closed.
	opening []byte
	read    chan struct{}
}

// NewTrap listens on addrs until the test ends.
func NewTrap(t testing.TB, addrs ...string) *Trap {
	t.Helper()
	trap := new(Trap)
	for _, addr := range addrs {
		serve(t, addr, trap.catch)
	}
	return trap
}

func (trap *Trap) catch(conn net.Conn) {
	defer conn.Close()
	v := &visit{addr: conn.LocalAddr().String(), opening: make([]byte, 80), read: make(chan struct{})}
	defer close(v.read)
	trap.mu.Lock()
	trap.visits = append(trap.visits, v)
	trap.mu.Unlock()

	_ = conn.SetReadDeadline(time.Now().Add(time.Second))
	n, _ := conn.Read(v.opening)
	v.opening = v.opening[:n]
}

func (trap *Trap) caught() []*visit {
	trap.mu.Lock()
	defer trap.mu.Unlock()
	return slices.Clone(trap.visits)
}

// Guard fails t if anything connects between now and the end of t.
func (trap *Trap) Guard(t testing.TB) {
	before := len(trap.caught())
	t.Cleanup(func() {
		if visits := trap.caught()[before:]; len(visits) > 0 {
			<-visits[0].read
			t.Errorf("%d connections went around Culvert; the first dialled %s and sent %q",
				len(visits), visits[0].addr, visits[0].opening)
		}
	})
}

// serve gives each connection to addr a goroutine, until the test ends.
func serve(t testing.TB, addr string, handle func(net.Conn)) {
	t.Helper()
	listener, err := net.Listen("tcp", addr)
	Check(t, err)
	var running sync.WaitGroup
	running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { handle(conn) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		running.Wait()
	})
}
