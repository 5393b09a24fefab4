//go:build linux && (amd64 || arm64)

package sockettest

import (
	"net"
	"testing"

	"culvert/internal/socket"
)

// Connected is Pair, with the adopted end in its own type.
func Connected(t testing.TB) (*socket.Conn, *net.TCPConn) {
	t.Helper()
	conn, peer := Pair(t)
	return socket.Plain(conn), peer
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
