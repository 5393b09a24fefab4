package doctor

import (
	"net"
	"strings"
	"testing"

	"culvert/internal/pulsar/pulsartest"
	"culvert/internal/pulsar/wire"
)

// startPulsar returns a broker that wants token, and answers each lookup through
// find, which is told the broker's own address.
func startPulsar(t *testing.T, token string, find func(own, topic string) wire.Command) string {
	return serve(t, func(conn net.Conn) {
		for {
			request, err := pulsartest.Read(conn, wire.MaxLoginFrameBytes)
			if err != nil {
				return
			}
			reply := wire.Command{Type: wire.Connected, Body: wire.Message{}.
				WithText(wire.ConnectedServerVersion, "Pulsar Server4.0.8").WithUint(wire.ConnectedProtocolVersion, 19)}
			if request.Type == wire.Lookup {
				reply = find(conn.LocalAddr().String(), request.Body.Text(wire.LookupTopic))
			} else if request.Body.Text(wire.ConnectAuthData) != token {
				reply = (&wire.Refusal{Code: wire.AuthenticationError, Message: "Failed to authenticate"}).Reply(wire.Connect, wire.Handshake)
			}
			if _, err := conn.Write(reply.Frame()); err != nil {
				return
			}
		}
	})
}

func ownedBy(address string) wire.Command {
	return wire.Command{Type: wire.LookupResponse, Body: wire.Message{}.
		WithText(wire.FoundURL, "pulsar://"+address).WithUint(wire.FoundOutcome, wire.OutcomeConnect)}
}

func ownsAll(own, _ string) wire.Command { return ownedBy(own) }

func TestPulsarBrokersAreFoundByLookups(t *testing.T) {
	t.Parallel()
	frozen, other := silent(t), startPulsar(t, "", ownsAll)
	seed := startPulsar(t, "", func(own, topic string) wire.Command {
		switch {
		case topic == "persistent://shop/eu/orders":
			return ownedBy(frozen)
		case strings.HasPrefix(topic, "persistent://shop/eu/") && strings.HasSuffix(topic, "7"):
			return ownedBy(other)
		}
		return ownedBy(own)
	})
	report := Pulsar(t.Context(), Options{Seeds: []string{seed}, Timeout: brief}, "", []string{"shop/eu/orders"})
	expect(t, report, Degraded, "Broker "+frozen+" is silent", "It leads persistent://shop/eu/orders.", "Broker "+other, "Pulsar Server4.0.8", "2 of 3 brokers")
}

func TestPulsarToken(t *testing.T) {
	options := Options{Seeds: []string{startPulsar(t, "right", ownsAll)}, Timeout: patient}
	expect(t, Pulsar(t.Context(), options, "right", nil), Healthy, "1 of 1")
	expect(t, Pulsar(t.Context(), options, "wrong", nil), Unusable, "refuses the login: Failed to authenticate", "has not expired")
	expect(t, Pulsar(t.Context(), options, "", nil), Unusable, "Give a client's token in --token")
	options.Listener = new(Listener)
	expect(t, Pulsar(t.Context(), options, "", nil), Healthy, "as far as the login", "--token")
}

func TestPulsarLookupsThatNameNoBroker(t *testing.T) {
	always := func(reply wire.Command) Options {
		return Options{Seeds: []string{startPulsar(t, "", func(string, string) wire.Command { return reply })}, Timeout: patient}
	}
	denied := always((&wire.Refusal{Code: wire.AuthorizationError, Message: "denied"}).Reply(wire.Lookup, 0))
	expect(t, Pulsar(t.Context(), denied, "", nil), Healthy, "name a topic in --topic")
	expect(t, Pulsar(t.Context(), denied, "", []string{"orders"}), Unusable, "AuthorizationError: denied")

	proxied := ownedBy("no..such:6650")
	proxied.Body = proxied.Body.WithBool(wire.FoundThroughProxy, true)
	expect(t, Pulsar(t.Context(), always(proxied), "", nil), Healthy, "is a proxy")
}
