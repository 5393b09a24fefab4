//go:build linux && (amd64 || arm64)

package socket

import (
	"net"

	"golang.org/x/sys/unix"
)

// Progress asks the kernel how much the peer has acknowledged and
// whether more waits to be sent. A send buffer holds megabytes, so our own
// writes show a slow reader's progress too coarsely.
func Progress(conn net.Conn) (taken int64, unsent, known bool) {
	info := tcpInfo(conn)
	return int64(info.Bytes_acked), info.Notsent_bytes > 0, info.Bytes_acked > 0
}

// Hangup asks the kernel whether the peer has closed or reset the connection.
// A read would tell only after all the bytes that came before.
func Hangup(conn net.Conn) (closed, reset bool) {
	info := tcpInfo(conn)
	return info.State == unix.BPF_TCP_CLOSE_WAIT, info.State == unix.BPF_TCP_CLOSE
}

// tcpInfo is all zeros unless the kernel has told.
func tcpInfo(conn net.Conn) (info unix.TCPInfo) {
	if c := Plain(Bare(conn)); c != nil {
		_ = c.Control(func(fd int) error {
			told, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
			if err == nil {
				info = *told
			}
			return err
		})
	}
	return info
}

// LimitUnsent keeps the kernel from taking much more than so many bytes that the
// peer has no room for. Those that are on their way do not count. Zero means the system's limit.
func LimitUnsent(conn net.Conn, bytes int) {
	if c := Plain(Bare(conn)); c != nil {
		// After a failure the kernel only takes more.
		_ = c.Control(func(fd int) error { return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, bytes) })
	}
}
