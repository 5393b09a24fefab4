package view

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/wire"
	"culvert/internal/transport"
)

// addressing gives each broker an address of its own, beside the listener's.
type addressing interface {
	// place moves a broker from the listener's address to its own.
	place(wire.Endpoint) wire.Endpoint
	// owner is the inverse of place.
	owner(port uint16, serverName string) Owner
}

// Owner is whose address a client has connected to.
type Owner struct {
	// Reserved is false for the listener's own address, which is no broker's.
	Reserved bool
	// ID is topology.NoBroker unless Culvert knows the broker.
	ID int32
}

var nobody = Owner{ID: topology.NoBroker}

// OwnerOf returns whose address a client has connected to. The answer can change
// when brokers join or leave.
func (c *Cluster) OwnerOf(port uint16, serverName string) Owner {
	if c.perBroker == nil {
		return nobody
	}
	return c.perBroker.owner(port, serverName)
}

// PerBroker reports whether each broker has an address of its own.
func (o Options) PerBroker() bool { return o.Names.IsSet() || o.Ports.IsSet() }

// PinsClients reports whether clients can be expected to tell which broker each
// connection is for. An operator who asks for real ids vouches for them.
func (o Options) PinsClients() bool { return o.PerBroker() || o.IDs == Real }

func newAddressing(options Options, actual *topology.Topology) addressing {
	switch {
	case options.Names.IsSet():
		return options.Names
	case options.Ports.IsSet():
		return &portTable{ports: options.Ports, topology: actual}
	}
	return nil
}

// Names is a pattern for host names, with a broker's id in the middle. The zero
// value is none.
type Names struct{ prefix, suffix string }

const idMark = "{id}"

var (
	// Java sends no name in its TLS handshake unless that has a dot.
	dottedName = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)+$`)
	hasLetter  = regexp.MustCompile(`[a-z]`)
)

// UnmarshalText reads a pattern such as broker-{id}.example.com. Empty text is none.
func (n *Names) UnmarshalText(raw []byte) error {
	const longestName = 253 - len("2147483647")
	text := strings.ToLower(strings.TrimSpace(string(raw)))
	prefix, suffix, _ := strings.Cut(text, idMark)
	switch sample := prefix + "0" + suffix; {
	case text == "":
	case strings.Count(text, idMark) != 1:
		return fmt.Errorf("%.80q must hold %s once; write it like broker-{id}.kafka.example.com", raw, idMark)
	case strings.Contains(text, ":"):
		return fmt.Errorf("%.80q has a port or a scheme; give only the name, as the port is that of --advertise or --listen", raw)
	case !dottedName.MatchString(sample) || !hasLetter.MatchString(sample) || len(sample) > longestName:
		return fmt.Errorf("%.80q is no host name with a domain, which clients need for TLS; write it like broker-{id}.kafka.example.com", raw)
	}
	*n = Names{prefix, suffix}
	return nil
}

// IsSet is false for the zero value.
func (n Names) IsSet() bool { return n != Names{} }

// Of returns a broker's name.
func (n Names) Of(id int32) string { return n.prefix + strconv.Itoa(int(id)) + n.suffix }

func (n Names) String() string { return n.prefix + idMark + n.suffix }

// ID is the inverse of Of. It returns topology.NoBroker for any other name.
func (n Names) ID(name string) int32 {
	name = strings.ToLower(name)
	id, err := strconv.ParseUint(strings.TrimSuffix(strings.TrimPrefix(name, n.prefix), n.suffix), 10, 31)
	if err != nil || n.Of(int32(id)) != name {
		return topology.NoBroker
	}
	return int32(id)
}

func (n Names) place(broker wire.Endpoint) wire.Endpoint {
	broker.Host = n.Of(broker.ID)
	return broker
}

func (n Names) owner(_ uint16, serverName string) Owner {
	id := n.ID(serverName)
	return Owner{Reserved: id != topology.NoBroker, ID: id}
}

// addressOf returns an endpoint as host:port.
func addressOf(e wire.Endpoint) string { return transport.JoinHostPort(e.Host, uint16(e.Port)) }
