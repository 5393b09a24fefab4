package server

import (
	"fmt"
	"math/rand/v2"
	"net"
	"testing"
)

// neighbours returns listeners on so many ports in a row, and the first port. They lie
// below those that the system gives out, so that no other socket takes one that is set free.
func neighbours(t *testing.T, count int) (sockets []net.Listener, first int) {
	for attempts := 0; len(sockets) < count; attempts++ {
		port := 12_000 + rand.N(4_000)
		if len(sockets) > 0 {
			port = first + len(sockets)
		}
		socket, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
		switch {
		case err == nil:
			t.Cleanup(func() { socket.Close() })
			sockets = append(sockets, socket)
			first = sockets[0].Addr().(*net.TCPAddr).Port
		case attempts > 100:
			t.Fatal(err)
		default:
			sockets = nil
		}
	}
	return sockets, first
}

func TestAReloadMovesTheRangeOfPortsOrChangesNothing(t *testing.T) {
	sockets, first := neighbours(t, 4)
	for _, socket := range sockets[:3] {
		socket.Close() // The last stays taken.
	}
	seed := brokers(t)[0]
	file := func(from, to int) string {
		return fmt.Sprintf("kafka: {brokers: '%s', listen: '127.0.0.1:0', port-per-broker: %d-%d}", seed, first+from, first+to)
	}
	wantBound := func(want string) {
		t.Helper()
		var got []int
		for i := range 3 {
			if socket, err := net.Listen("tcp", sockets[i].Addr().String()); err == nil {
				socket.Close()
			} else {
				got = append(got, i)
			}
		}
		if fmt.Sprint(got) != want {
			t.Errorf("of the ports, %v are bound, want %s", got, want)
		}
	}
	r := run(t, file(0, 1))
	wantBound("[0 1]")
	r.rewrite(file(1, 3))
	wantBound("[0 1]")
	r.rewrite(file(1, 2))
	wantBound("[1 2]")
	r.drain()
	wantBound("[]")
}
