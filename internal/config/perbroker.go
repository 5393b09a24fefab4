package config

import (
	"slices"

	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/view"
	"culvert/internal/transport"
)

// PerBroker holds the ways to give each Kafka broker an address of its own.
type PerBroker struct {
	NamePerBroker view.Names `placeholder:"PATTERN" help:"Give each broker a TLS name on the one port, as in 'broker-{id}.kafka.example.com'. Every SASL login then passes through."`
	PortPerBroker view.Ports `placeholder:"FIRST-LAST" help:"Give each broker a port from this range, beside --listen. Every SASL login then passes through."`
}

func (k *Kafka) checkPerBroker() error {
	setting := "port-per-broker"
	if k.NamePerBroker.IsSet() {
		setting = "name-per-broker"
	}
	_, listenPort := k.Listen.split()
	host, port := ListenAddress(k.Advertise).split()
	switch options := k.viewOptions(); {
	case !options.PerBroker():
		return nil
	case options.Names.IsSet() && options.Ports.IsSet():
		return problem(setting, "it excludes --port-per-broker; leave one of them out")
	case options.IDs == view.One || options.Brokers > 0 || len(options.Instances) > 0:
		return problem(setting, "it shows the real brokers, so it excludes --broker-ids one, --virtual-brokers and --instances")
	case options.Names.IsSet() && k.TLSCert == "":
		return problem(setting, "only TLS tells Culvert which name a client has dialled; add --tls-cert and --tls-key, or use --port-per-broker")
	case options.Names.IsSet() && options.Names.ID(host) != topology.NoBroker:
		return problem(setting, "--advertise %s is one broker's name; give the listener a name outside the pattern", k.Advertise)
	case options.Ports.Contains(listenPort), options.Ports.Contains(port):
		return problem(setting, "%s holds the port of --listen or --advertise, where clients begin; choose a range beside it", options.Ports)
	}
	return nil
}

// PinsClients reports whether logins that cannot be replayed pass through the listener.
func (k *Kafka) PinsClients() bool { return k.viewOptions().PinsClients() }

// BrokerAddresses returns what a listener binds beside its own address.
func BrokerAddresses(endpoint Endpoint) (addresses []ListenAddress) {
	if k, isKafka := endpoint.(*Kafka); isKafka {
		host, _ := k.Listen.split()
		for _, port := range k.PortPerBroker.All() {
			addresses = append(addresses, ListenAddress(transport.JoinHostPort(host, port)))
		}
	}
	return addresses
}

// BrokerPattern returns a listener's pattern of names or range of ports, or "".
func BrokerPattern(endpoint Endpoint) string {
	switch k, isKafka := endpoint.(*Kafka); {
	case isKafka && k.NamePerBroker.IsSet():
		return k.NamePerBroker.String()
	case isKafka && k.PortPerBroker.IsSet():
		return k.PortPerBroker.String()
	}
	return ""
}

// takenBrokerAddress returns one of BrokerAddresses that something else in the file binds, or "".
func takenBrokerAddress(endpoint Endpoint, config *Config) ListenAddress {
	others := []ListenAddress{config.Process.Admin}
	for _, other := range config.Listeners {
		if other != endpoint {
			others = append(append(others, other.Common().Listen), BrokerAddresses(other)...)
		}
	}
	for _, address := range BrokerAddresses(endpoint) {
		if slices.ContainsFunc(others, address.collides) {
			return address
		}
	}
	return ""
}
