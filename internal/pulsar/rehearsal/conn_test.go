package rehearsal

import (
	"bytes"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"testing"
	"testing/iotest"

	"culvert/internal/observe"
	"culvert/internal/pulsar/pulsartest"
	"culvert/internal/pulsar/wire"
)

type recorded struct {
	net.Conn
	in  io.Reader
	out bytes.Buffer
}

func (r *recorded) Read(p []byte) (int, error)  { return r.in.Read(p) }
func (r *recorded) Write(p []byte) (int, error) { return r.out.Write(p) }

// Without a rule, any bytes pass unchanged however they are cut, but for a last head that is not whole.
func FuzzBytesPassUnchanged(f *testing.F) {
	frames := slices.Concat(
		wire.Command{Type: wire.Ping}.Frame(),
		pulsartest.FrameWith(wire.Command{Type: wire.SendReceipt}, make([]byte, 300)),
		wire.Command{Type: wire.Producer, Body: wire.Message{}.WithText(wire.ProducerTopic, string(make([]byte, 2*maxHeadBytes)))}.Frame(),
	)
	for _, cut := range []uint16{0, 6, 1000} {
		f.Add(frames, cut)
	}
	f.Add([]byte("\xff\xff\xff\xff\xff\xff\xff\xff and more"), uint16(3))
	f.Fuzz(func(t *testing.T, stream []byte, cut uint16) {
		socket := &recorded{in: iotest.HalfReader(bytes.NewReader(stream))}
		c := Interceptor(nil, slog.New(slog.DiscardHandler))(t.Context(), socket, new(observe.Listener).Connect(netip.AddrPort{})).(*conn)
		for chunk := range slices.Chunk(stream, int(cut)+1) {
			_, _ = c.Write(chunk)
		}
		read, _ := io.ReadAll(c)
		if passed := socket.out.Bytes(); !bytes.Equal(read, passed) || !bytes.Equal(append(passed, c.head...), stream) || len(c.head) >= maxHeadBytes {
			t.Errorf("of %d bytes, %d were read and %d written", len(stream), len(read), len(passed))
		}
	})
}
