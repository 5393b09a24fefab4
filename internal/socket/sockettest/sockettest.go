//go:build linux && (amd64 || arm64)

// Package sockettest makes connections and looks at the process's pipes, for tests.
package sockettest

import (
	"net"
	"testing"

	"culvert/internal/socket"
)

// Connected returns the two ends of a connection on loopback, which last as long as the test.
func Connected(t testing.TB) (conn *socket.Conn, peer *net.TCPConn) {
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
	accepted = socket.Adopt(accepted)
	t.Cleanup(func() { _, _ = dialled.Close(), accepted.Close() })
	return socket.Plain(accepted), dialled.(*net.TCPConn)
}

// TakePipes returns all the pipes that are to be had.
func TakePipes() (pipes []*socket.Pipe) {
	for p := socket.NewPipe(); p != nil; p = socket.NewPipe() {
		pipes = append(pipes, p)
	}
	return pipes
}

// PipesInUse closes the spare pipes, and counts the others.
func PipesInUse() int {
	spare := TakePipes()
	for _, p := range spare {
		p.Close()
	}
	return socket.MaxPipes() - len(spare)
}
