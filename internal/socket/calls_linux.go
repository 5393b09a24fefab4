//go:build linux && (amd64 || arm64)

package socket

import (
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// None of the calls here waits, so they skip the scheduler's bookkeeping for
// calls that may. That bookkeeping wakes the runtime's monitor thread and costs
// more than a small read does.

func receive(fd uintptr, into []byte, flags uintptr) (int, syscall.Errno) {
	n, _, errno := syscall.RawSyscall6(syscall.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(&into[0])), uintptr(len(into)), flags, 0, 0)
	return int(n), errno
}

// unread returns how many bytes have arrived and wait in a socket.
func unread(fd uintptr) (int, syscall.Errno) {
	var n int32
	_, _, errno := syscall.RawSyscall(syscall.SYS_IOCTL, fd, unix.SIOCINQ, uintptr(unsafe.Pointer(&n)))
	return int(n), errno
}

// vectors has the length of IOV_MAX.
type vectors [1024]unix.Iovec

var vectorPool = sync.Pool{New: func() any { return new(vectors) }}

// send writes some of the first piece, and of those behind it if all lie in memory.
func send(fd uintptr, pieces []Piece) (int, syscall.Errno) {
	if pipe := pieces[0].Pipe; pipe != nil {
		return pipe.pour(fd, len(pieces) > 1)
	}
	count := 1
	for count < min(len(pieces), len(vectors{})) && pieces[count].Pipe == nil {
		count++
	}
	flags := uintptr(syscall.MSG_NOSIGNAL)
	if count < len(pieces) {
		flags |= syscall.MSG_MORE // These bytes share their packet with what follows.
	}
	if only := pieces[0].Bytes; count == 1 { // This call has less to check.
		n, _, errno := syscall.RawSyscall6(syscall.SYS_SENDTO, fd, uintptr(unsafe.Pointer(&only[0])), uintptr(len(only)), flags, 0, 0)
		return int(n), errno
	}
	v := vectorPool.Get().(*vectors)
	defer vectorPool.Put(v)
	defer clear(v[:count])
	for i, piece := range pieces[:count] {
		v[i] = unix.Iovec{Base: &piece.Bytes[0], Len: uint64(len(piece.Bytes))}
	}
	header := unix.Msghdr{Iov: &v[0], Iovlen: uint64(count)}
	n, _, errno := syscall.RawSyscall(syscall.SYS_SENDMSG, fd, uintptr(unsafe.Pointer(&header)), flags)
	return int(n), errno
}

// takeEvents returns the events that an epoll instance has now.
func takeEvents(epoll uintptr, room []unix.EpollEvent) []unix.EpollEvent {
	n, _, errno := syscall.RawSyscall6(syscall.SYS_EPOLL_PWAIT, epoll, uintptr(unsafe.Pointer(&room[0])), uintptr(len(room)), 0, 0, 0)
	if errno != 0 { // Without a wait, it fails only for a wrong argument.
		panic("socket: epoll_pwait: " + errno.Error())
	}
	return room[:n]
}
