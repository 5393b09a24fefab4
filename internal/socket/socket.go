// Package socket is what Culvert asks of the Linux kernel beyond package net: TCP
// connections that need no goroutine while they wait, pipes for splice, and how
// much a peer has acknowledged.
//
// Elsewhere Adopt leaves a connection as it is, and its reader is an ordinary goroutine.
package socket

import (
	"net"
	"sync"
)

// Piece is bytes on their way out, which lie in memory or else in a pipe.
type Piece struct {
	Bytes []byte
	Pipe  *Pipe
}

// Len returns how many are left.
func (p Piece) Len() int {
	if p.Pipe != nil {
		return p.Pipe.Len()
	}
	return len(p.Bytes)
}

// ErrIdle is the result of a read that was not to wait, and would have had to.
var ErrIdle error = idleError{}

// idleError is a timeout, since TLS can go on after no other error.
type idleError struct{}

func (idleError) Error() string   { return "nothing has arrived" }
func (idleError) Timeout() bool   { return true }
func (idleError) Temporary() bool { return true }

// Lock takes mu for a served reader, which steps aside if that means to wait.
func Lock(mu *sync.Mutex, stepAside func()) {
	locked := mu.TryLock()
	if !locked {
		stepAside()
		mu.Lock()
	}
}

// Wrapper is a connection on top of another, as one of TLS is.
type Wrapper interface{ NetConn() net.Conn }

// Bare returns the connection underneath all wrappers, or conn itself.
func Bare(conn net.Conn) net.Conn {
	for {
		wrapper, ok := conn.(Wrapper)
		if !ok {
			return conn
		}
		conn = wrapper.NetConn()
	}
}

// Plain returns conn if it has been adopted and has no wrapper, and otherwise nil.
func Plain(conn net.Conn) *Conn {
	plain, _ := conn.(*Conn)
	return plain
}
