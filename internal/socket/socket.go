// Package socket is what Culvert asks of the Linux kernel beyond package net:
// raw reads and writes, pipes for splice, a poller for idle connections, and
// how much a peer has acknowledged.
//
// Elsewhere, and for any connection that is not plain TCP, its constructors
// return nil, and callers take the path that TLS takes on Linux.
package socket

import "net"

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
