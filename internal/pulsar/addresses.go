package pulsar

import (
	"fmt"
	"strings"

	"culvert/internal/pulsar/target"
	"culvert/internal/pulsar/wire"
)

// destination is where a topic is served.
type destination struct {
	target.Address
	// behind is set if the address is that of another cluster's proxy. It is the
	// host:port of the broker, which means something to that proxy alone.
	behind string
}

// anyBroker is what a client is told to name when Culvert has to route each of
// its producers and consumers, because one name cannot say where a topic is.
var anyBroker = target.Address{Host: "any-broker", Port: 6650}

// brokerIn returns the host:port that a reply names in one of two fields.
func (s *session) brokerIn(body wire.Message, plain, secure wire.Bytes) (string, error) {
	field, kind := plain, "plaintext"
	if s.options.BrokerTLS {
		field, kind = secure, "TLS"
	}
	if body.Text(field) == "" {
		return "", fmt.Errorf("the broker %s%s advertises no %s port", body.Text(plain), body.Text(secure), kind)
	}
	return wire.BrokerAddress(body.Text(field))
}

// learn reads the broker that a reply names in one of two fields, and allows it.
// ours says that the reply proves it to be of our own cluster.
func (s *session) learn(body wire.Message, plain, secure wire.Bytes, ours bool) (target.Address, error) {
	hostPort, err := s.brokerIn(body, plain, secure)
	if err != nil {
		return target.Address{}, err
	}
	address, err := target.Parse(hostPort)
	if err == nil {
		err = s.cluster.Learn(address, ours)
	}
	if err != nil {
		return target.Address{}, fmt.Errorf("the cluster names the broker %s: %w", hostPort, err)
	}
	return address, nil
}

// name puts a broker's address into both URL fields, since the client picks
// one by its own TLS setting. A broker that might have the very address that
// the client dialled gets an alias.
func (s *session) name(body wire.Message, plain, secure wire.Bytes, broker target.Address) wire.Message {
	const plainPort, securePort = 6650, 6651 // A tunnel's near end most likely has one of these.
	if broker.Port == plainPort || broker.Port == securePort || broker.Port == s.peer.Destination.Port() ||
		strings.EqualFold(broker.String(), s.options.Advertise) {
		broker = broker.Alias()
	}
	return body.WithText(plain, "pulsar://"+broker.String()).WithText(secure, "pulsar+ssl://"+broker.String())
}
