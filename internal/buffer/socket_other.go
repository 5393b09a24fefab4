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
)

func newSocketReader(net.Conn, *Reader) *socketReader { return nil }
func newSocketWriter(net.Conn) *socketWriter          { return nil }

func (*socketReader) read(bool) (int, error)            { return 0, errors.ErrUnsupported }
func (*socketWriter) write([][]byte, bool) (int, error) { return 0, errors.ErrUnsupported }
