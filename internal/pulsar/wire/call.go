package wire

import (
	"fmt"
	"io"
	"net"
	"net/url"
)

// Call sends one request and returns the next command that is not a PING or
// PONG. A broker's refusal is returned as a *Refusal. The caller sets deadlines.
//
//	connected, err := wire.Call(conn, wire.NewConnect("doctor", "token", token))
//	found, err := wire.Call(conn, wire.NewLookup(1, topic, false))
func Call(conn io.ReadWriter, request Command) (Command, error) {
	if _, err := conn.Write(request.Frame()); err != nil {
		return Command{}, err
	}
	for {
		reply, err := Read(conn, FrameLimit(nil))
		if err != nil {
			return Command{}, err
		}
		if refusal := reply.Refusal(); refusal != nil {
			return reply, refusal
		}
		if reply.Type != Ping && reply.Type != Pong {
			return reply, nil
		}
	}
}

// BrokerAddress returns the host:port of a broker's URL, such as the FoundURL
// or FoundTLSURL of a LOOKUP_RESPONSE.
func BrokerAddress(brokerURL string) (string, error) {
	u, err := url.Parse(brokerURL)
	if err != nil || u.Hostname() == "" || u.Port() == "" {
		return "", fmt.Errorf("%q is not a broker URL such as pulsar://host:6650", brokerURL)
	}
	return net.JoinHostPort(u.Hostname(), u.Port()), nil
}
