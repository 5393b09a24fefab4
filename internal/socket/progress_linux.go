package socket

import (
	"net"

	"golang.org/x/sys/unix"
)

// Progress asks the kernel how much the peer has acknowledged and
// whether more waits to be sent. A send buffer holds megabytes, so our own
// writes show a slow reader's progress too coarsely.
func Progress(conn net.Conn) (taken int64, unsent, known bool) {
	tcp, ok := Bare(conn).(*net.TCPConn)
	if !ok {
		return 0, false, false
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return 0, false, false
	}
	_ = raw.Control(func(fd uintptr) { // It fails only on a closed socket.
		if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			taken, unsent, known = int64(info.Bytes_acked), info.Notsent_bytes > 0, info.Bytes_acked > 0
		}
	})
	return taken, unsent, known
}

// Hangup asks the kernel whether the peer has closed or reset the connection.
// A read would tell only after all the bytes that came before.
func Hangup(conn net.Conn) (closed, reset bool) {
	raw := Raw(Bare(conn))
	if raw == nil {
		return false, false
	}
	_ = raw.Control(func(fd uintptr) { // It fails only on a closed socket.
		if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			closed, reset = info.State == unix.BPF_TCP_CLOSE_WAIT, info.State == unix.BPF_TCP_CLOSE
		}
	})
	return closed, reset
}

// LimitUnsent keeps the kernel from taking much more than so many bytes that the
// peer has no room for. Those that are on their way do not count. Zero means the system's limit.
func LimitUnsent(conn net.Conn, bytes int) {
	if raw := Raw(Bare(conn)); raw != nil {
		_ = raw.Control(func(fd uintptr) { // After a failure the kernel only takes more.
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, bytes)
		})
	}
}
