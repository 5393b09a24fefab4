//go:build !linux || !(amd64 || arm64)

package socket

import (
	"errors"
	"net"
)

// Here no Conn and no Pipe is ever made. The files for Linux say what each name means.
type (
	Conn struct{ net.Conn }
	Pipe struct{}
)

func Adopt(conn net.Conn) net.Conn { return conn }
func NewPipe() *Pipe               { return nil }
func Backlog() int                 { return 0 }

func Progress(net.Conn) (taken int64, unsent, known bool) { return 0, false, false }
func Hangup(net.Conn) (closed, reset bool)                { return false, false }
func LimitUnsent(net.Conn, int)                           {}

func (*Conn) Serve(func() error, func(error)) {}
func (*Conn) StepAside()                      {}
func (*Conn) StepAsideIfLate()                {}
func (*Conn) SetWaiting(bool)                 {}
func (*Conn) Drained() bool                   { return false }
func (*Conn) Unread() int                     { return 0 }
func (*Conn) Peek([]byte) []byte              { return nil }
func (*Conn) Splice(*Pipe, int) (int, error)  { return 0, errors.ErrUnsupported }
func (*Conn) Send([]Piece, bool) (int, error) { return 0, errors.ErrUnsupported }

func (*Pipe) Len() int        { return 0 }
func (*Pipe) Release()        {}
func (*Pipe) Clone() *Pipe    { return nil }
func (*Pipe) Take([]byte) int { return 0 }
