//go:build !linux || !(amd64 || arm64)

package buffer

import (
	"errors"
	"net"
)

// Here every connection takes the path that TLS takes on Linux, so these types
// are never instantiated.
type (
	socketReader struct{}
	socketWriter struct{}
	sleeper      struct{}
	pipe         struct{ bytes int }
)

func newSocketReader(net.Conn, *Reader) *socketReader { return nil }
func newSleeper(net.Conn) *sleeper                    { return nil }
func newSocketWriter(net.Conn) *socketWriter          { return nil }
func newPipe() *pipe                                  { return nil }

func (*sleeper) doze(func()) bool                    { return false }
func (*sleeper) wake()                               {}
func (*pipe) release()                               {}
func (*pipe) read([]byte) (int, error)               { return 0, errors.ErrUnsupported }
func (*socketReader) unread() int                    { return 0 }
func (*socketReader) peek([]byte) []byte             { return nil }
func (*socketReader) read(bool) (int, error)         { return 0, errors.ErrUnsupported }
func (*socketReader) splice(*pipe, int) (int, error) { return 0, errors.ErrUnsupported }

func (*socketWriter) write([][]byte, *pipe, bool) (int, error) { return 0, errors.ErrUnsupported }
