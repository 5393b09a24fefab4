package pulsar

import (
	"fmt"
	"net/netip"
	"strings"

	"culvert/internal/pulsar/target"
	"culvert/internal/pulsar/wire"
)

// learn reads the broker that a reply names in one of two fields, and allows it.
// ours says that the reply proves it to be of our own cluster.
func (s *session) learn(body wire.Message, plain, secure wire.Bytes, ours bool) (target.Address, error) {
	field, kind := plain, "plaintext"
	if s.options.BrokerTLS {
		field, kind = secure, "TLS"
	}
	if body.Text(field) == "" {
		return target.Address{}, fmt.Errorf("the broker %s%s advertises no %s port", body.Text(plain), body.Text(secure), kind)
	}
	hostPort, err := wire.BrokerAddress(body.Text(field))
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
	if broker.Port == plainPort || broker.Port == securePort || broker.Port == addrPort(s.peer.Destination).Port() ||
		strings.EqualFold(broker.String(), s.options.Advertise) {
		broker = broker.Alias()
	}
	return body.WithText(plain, "pulsar://"+broker.String()).WithText(secure, "pulsar+ssl://"+broker.String())
}

func addrPort(addr fmt.Stringer) netip.AddrPort {
	parsed, _ := netip.ParseAddrPort(addr.String()) // Anything else than an IP address gives zero, which no rule matches.
	return parsed
}
