package buffer

import (
	"errors"
	"io"
	"net"
	"slices"
	"testing"
)

func TestServeGivesEachFrameAndThenTheEnd(t *testing.T) {
	for name, pipe := range map[string]func(testing.TB) (net.Conn, net.Conn){
		"plain": tcpPipe, "TLS": tlsPipe, "without a socket": func(testing.TB) (net.Conn, net.Conn) { return net.Pipe() },
	} {
		t.Run(name, func(t *testing.T) {
			peer, conn := pipe(t)
			defer conn.Close()
			lengths, ended := make(chan int, 2), make(chan error)
			go NewReader(conn).Serve(t.Context(), func(f *Frame) error {
				defer f.Release()
				lengths <- f.Len() - PrefixBytes
				return nil
			}, func(err error) { ended <- err })
			for _, length := range []int{0, 5, minChunkBytes - PrefixBytes, recordBytes, 3 << 20, 5} {
				frame := framed(make([]byte, length))
				twice := slices.Concat(frame, frame)
				for _, piece := range [][]byte{twice[:1], twice[1:]} {
					if _, err := peer.Write(piece); err != nil {
						t.Fatal(err)
					}
				}
				if first, second := <-lengths, <-lengths; first != length || second != length {
					t.Errorf("got frames of %d and %d bytes, want %d", first, second, length)
				}
			}
			peer.Close()
			if err := <-ended; !errors.Is(err, io.EOF) {
				t.Errorf("it ended with %v", err)
			}
		})
	}
}
