package pulsar_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"culvert/internal/observe"
	"culvert/internal/pulsar"
	"culvert/internal/pulsar/pulsartest"
	"culvert/internal/pulsar/wire"
)

func TestFramesPassAsTheyCame(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		const echo = "10.0.0.3:7000"
		listener, err := r.network.Listen(echo)
		r.check(err)
		defer listener.Close()
		go func() {
			if conn, err := listener.Accept(); err == nil {
				defer conn.Close()
				_, _ = pulsartest.Read(conn, wire.MaxLoginFrameBytes)
				_, _ = conn.Write(pulsartest.Connected().Frame())
				_, _ = io.Copy(conn, conn)
			}
		}()

		p := r.proxy(pulsar.Options{Allowed: r.allow(echo)})
		conn, err := r.network.Dial(r.Context(), p.address)
		r.check(err)
		defer conn.Close()
		_, err = pulsartest.Call(conn, wire.Command{Type: wire.Connect, Body: hello("c").WithText(wire.ConnectBroker, echo)})
		r.check(err)

		source := rand.NewChaCha8([32]byte{5})
		random := rand.New(source)
		var sent []byte
		for range 200 {
			payload := make([]byte, random.IntN(1<<random.IntN(21)))
			_, _ = source.Read(payload)
			kind := []wire.Type{wire.Send, wire.Delivery, 81, 5000}[random.IntN(4)]
			sent = append(sent, pulsartest.FrameWith(wire.Command{Type: kind, Body: wire.Message{}.WithUint(77, random.Uint64())}, payload)...)
		}
		go conn.Write(sent) //nolint:errcheck // the comparison shows the result
		got := make([]byte, len(sent))
		_, err = io.ReadFull(conn, got)
		r.check(err)
		if traffic := p.observer.Traffic(); !bytes.Equal(got, sent) || traffic.BytesIn < uint64(len(sent)) || traffic.BytesOut < uint64(len(sent)) {
			r.Errorf("the bytes changed, or were miscounted as %+v", traffic)
		}
	})
}

func TestBadInputClosesOneConnection(t *testing.T) {
	size := func(n uint32) []byte { return binary.BigEndian.AppendUint32(nil, n) }
	for name, c := range map[string]struct {
		loggedIn bool
		input    []byte
		cause    string
	}{
		"HTTP":              {false, []byte("GET /admin HTTP/1.1\r\n"), "add --broker-http"},
		"TLS":               {false, []byte{0x16, 3, 1, 2, 0}, "TLS"},
		"PROXY header":      {false, []byte("PROXY TCP4 "), "PROXY"},
		"large login":       {false, size(256<<10 + 1), "exceeds the limit of 262144"},
		"request first":     {false, lookup("t").Frame(), "LOOKUP in place of CONNECT"},
		"empty frame":       {false, size(0), "holds no command"},
		"large frame":       {true, size(5<<20 + 10<<10 + 1), "exceeds the limit of 5253120"},
		"command too large": {true, append(size(4), 0xff, 0xff, 0xff, 0xff), "does not fit"},
		"second login":      {true, wire.NewConnect("c", "", "").Frame(), "a second CONNECT"},
		"two topics":        {true, wire.Command{Type: wire.Producer, Body: wire.Message("\x0a\x01a\x0a\x01b")}.Frame(), "occurs twice"},
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, pulsartest.Settings{}, func(r *rig) {
				p := r.proxy(pulsar.Options{})
				bystander, client := p.connect(data("", 0)), p.dial()
				if c.loggedIn {
					client = p.connect(data("", 0))
				}
				client.SendRaw(c.input)
				r.takes(0, 0, func() { <-client.Closed })
				r.granted(bystander.Call(producer("p", wire.AccessShared)))
				if p.faults(observe.BadInput) != 1 || strings.Count(p.logged(), "\n") != 1 || !strings.Contains(p.logged(), c.cause) {
					r.Errorf("want one log line with %q", c.cause)
				}
			})
		})
	}
}

func TestLoginGetsThirtySeconds(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		p := r.proxy(pulsar.Options{})
		client := p.dial()
		client.SendRaw([]byte{0, 0})
		r.takes(30*time.Second, 30*time.Second, func() { <-client.Closed })
		if p.faults(observe.BadInput) != 1 || !strings.Contains(p.logged(), "no login within 30s") {
			r.Error("want the cause logged")
		}
	})
}

func TestBrokersLastWordsReachTheClient(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		client := r.proxy(pulsar.Options{}).connect(data("c", 0))
		leg := r.PeersOf("c")[0]
		flood(leg, wire.Delivery)
		leg.Send(wire.Command{Type: wire.SendReceipt})
		leg.SendRaw(nil)
		r.takes(0, 0, func() { <-client.Closed })
		if len(client.All(wire.Delivery)) != 40 || len(client.All(wire.SendReceipt)) != 1 {
			r.Error("frames were lost")
		}
	})
}

func TestDrainAnswersWhatIsInFlight(t *testing.T) {
	slow := pulsartest.Settings{StoreDelay: 800 * time.Millisecond, Intercept: func(from *pulsartest.Peer, cmd wire.Command) bool {
		late := cmd.Type == wire.GetSchema
		if late {
			time.AfterFunc(time.Second, func() { from.Send(wire.Command{Type: wire.GetSchemaResponse}.WithID(cmd.RequestID())) })
		}
		return late
	}}
	scripted(t, slow, func(r *rig) {
		p := r.proxy(pulsar.Options{})
		writer, askers := p.connect(data("", 0)), []*pulsartest.Peer{p.connect(data("", 0)), p.connect(hello(""))}
		r.granted(writer.Call(producer("p", pulsartest.AccessExclusive)))
		writer.Send(wire.Command{Type: wire.Send})
		time.Sleep(time.Millisecond) // or the scripted broker may confirm the close before the send
		replies := []func() wire.Command{func() wire.Command { return writer.First(wire.SendReceipt) }}
		for _, asker := range askers {
			replies = append(replies, asker.Start(wire.Command{Type: wire.GetSchema}))
		}
		synctest.Wait()

		r.takes(time.Second, 1200*time.Millisecond, p.server.Drain)
		for _, reply := range replies {
			r.granted(reply())
		}
		if r.Holders() > 0 || len(writer.All(wire.Success)) > 0 {
			r.Error("want the producer closed at the broker, and the answer to that kept from the client")
		}
	})
}

// FuzzSession feeds a logged-in connection of each kind. The proxy must stay
// up, end all its goroutines and return all its memory.
func FuzzSession(f *testing.F) {
	f.Add(append(producer("p", 1).WithID(1).Frame(), producer("p", 1).WithID(1).Frame()...))
	f.Add(append(lookup("t1").Frame(), wire.NewAuth(wire.AuthResponse, "token", "x").Frame()...))
	f.Add(claims()["sticky"].Frame())
	f.Fuzz(func(t *testing.T, input []byte) {
		scripted(t, pulsartest.Settings{}, func(r *rig) {
			p := r.proxy(pulsar.Options{})
			for _, connect := range []wire.Message{hello(""), data("", 0), data("", 0)} {
				p.connect(connect).SendRaw(input)
			}
			time.Sleep(time.Second)
			r.granted(p.connect(hello("")).Call(lookup("t")))
		})
	})
}
