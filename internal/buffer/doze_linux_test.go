//go:build linux && (amd64 || arm64)

package buffer

import (
	"errors"
	"io"
	"net"
	"testing"
)

func TestADozingReaderResumes(t *testing.T) {
	for name, c := range map[string]struct {
		event func(peer, conn net.Conn, r *Reader)
		want  error
	}{
		"on a frame":          {func(peer, _ net.Conn, _ *Reader) { _, _ = peer.Write(framed([]byte("hello"))) }, nil},
		"on the peer's close": {func(peer, _ net.Conn, _ *Reader) { peer.Close() }, io.EOF},
		"on our own close":    {func(_, conn net.Conn, r *Reader) { conn.Close(); r.Wake() }, net.ErrClosed},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			peer, conn := tcpPipe(t)
			defer peer.Close()
			defer conn.Close()
			r, resumed := NewReader(conn), make(chan error)
			_, err := r.NextOrDoze(t.Context(), func() {
				_, err := r.Next(t.Context())
				resumed <- err
			})
			if !errors.Is(err, ErrDozing) {
				t.Fatalf("an idle socket gave %v", err)
			}
			c.event(peer, conn, r)
			if err := <-resumed; !errors.Is(err, c.want) {
				t.Errorf("resumed with %v, want %v", err, c.want)
			}
		})
	}
}
