package kafkatest

import (
	"net"

	"culvert/internal/transport"
)

// listenOnBrokerPorts does what package server does for --port-per-broker.
func (p *Proxy) listenOnBrokerPorts() {
	var listeners []net.Listener
	for _, port := range p.Options.View.Ports.All() {
		listener, err := p.cluster.Net.Listen(transport.JoinHostPort(p.IP, port))
		p.cluster.must(err)
		listeners = append(listeners, listener)
	}
	p.AcceptAlso(listeners...)
}

// ConnectAt returns a new client at one of the proxy's ports, which may be shown the real ids.
func (p *Proxy) ConnectAt(port uint16) *Client {
	p.cluster.t.Helper()
	client := p.ConnectVia(transport.JoinHostPort(p.IP, port))
	client.hidesIDs = false
	return client
}
