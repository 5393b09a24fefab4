//go:build !linux || !(amd64 || arm64)

package socket

import (
	"errors"
	"net"
	"syscall"
)

// Here every constructor returns nil, so nothing but Wake is ever called. The
// files for Linux say what each name means.
type (
	Writer  struct{}
	Sleeper struct{}
	Pipe    struct{}
)

func Raw(net.Conn) syscall.RawConn { return nil }
func NewWriter(net.Conn) *Writer   { return nil }
func NewSleeper(net.Conn) *Sleeper { return nil }
func NewPipe() *Pipe               { return nil }

func Receive(uintptr, []byte) (int, syscall.Errno) { return 0, syscall.ENOSYS }
func Peek(uintptr, []byte) (int, syscall.Errno)    { return 0, syscall.ENOSYS }
func Unread(uintptr) (int, syscall.Errno)          { return 0, syscall.ENOSYS }

func (*Writer) Write([]Piece, bool) (int, error) { return 0, errors.ErrUnsupported }

func (*Sleeper) Doze(func()) error { return errors.ErrUnsupported }
func (*Sleeper) Wake()             {}

func (*Pipe) Len() int                               { return 0 }
func (*Pipe) Release()                               {}
func (*Pipe) Clone() *Pipe                           { return nil }
func (*Pipe) Take([]byte) int                        { return 0 }
func (*Pipe) Fill(uintptr, int) (int, syscall.Errno) { return 0, syscall.ENOSYS }
