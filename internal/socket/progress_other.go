//go:build !linux

package socket

import "net"

// Progress is known only on Linux.
func Progress(net.Conn) (taken int64, unsent, known bool) { return 0, false, false }

// Hangup knows nothing on this system.
func Hangup(net.Conn) (closed, reset bool) { return false, false }

// LimitUnsent does nothing on this system.
func LimitUnsent(net.Conn, int) {}
