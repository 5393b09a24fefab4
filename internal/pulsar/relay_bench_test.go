package pulsar_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"testing"

	"culvert/internal/pulsar"
	"culvert/internal/pulsar/pulsartest"
	"culvert/internal/pulsar/wire"
	"culvert/internal/transport"
)

// BenchmarkRelay sends messages over loopback to a broker that discards them.
func BenchmarkRelay(b *testing.B) {
	check := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	listen := func() net.Listener {
		listener, err := new(net.ListenConfig).Listen(b.Context(), "tcp", "127.0.0.1:0")
		check(err)
		return listener
	}
	broker, front := listen(), listen()
	defer broker.Close()
	go func() {
		for conn, err := broker.Accept(); err == nil; conn, err = broker.Accept() {
			go func() {
				defer conn.Close()
				_, _ = conn.Write(pulsartest.Connected().Frame())
				_, _ = io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{conn}, make([]byte, 1<<20))
			}()
		}
	}()
	service, err := pulsar.New(pulsar.Options{Seeds: []string{broker.Addr().String()}})
	check(err)
	defer transport.Start(front, transport.Options{Service: service}).Close()

	for _, size := range []int{100, 1 << 10, 64 << 10, 1 << 20} {
		b.Run(fmt.Sprint(size, "B"), func(b *testing.B) {
			conn, err := new(net.Dialer).DialContext(b.Context(), "tcp", front.Addr().String())
			check(err)
			defer conn.Close()
			_, err = pulsartest.Call(conn, wire.Command{Type: wire.Connect, Body: hello("").WithText(wire.ConnectBroker, "")})
			check(err)
			frame := pulsartest.FrameWith(wire.Command{Type: wire.Send, Body: wire.Message{}.WithUint(1, 1).WithUint(2, 1e6)}, make([]byte, size))
			burst := bytes.Repeat(frame, (1<<20)/size)
			b.SetBytes(int64(len(burst)))
			b.ReportAllocs()
			for b.Loop() {
				_, err := conn.Write(burst)
				check(err)
			}
		})
	}
}
