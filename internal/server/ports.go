package server

import (
	"net"

	"culvert/internal/config"
)

// brokerSockets are the sockets of --port-per-broker.
type brokerSockets map[config.ListenAddress]net.Listener

// bindBrokerPorts gives a listener its sockets, of which it inherits those that
// its predecessor has too. The predecessor may be nil.
func (l *listener) bindBrokerPorts(predecessor *listener) error {
	l.brokerSockets = brokerSockets{}
	if predecessor != nil {
		l.inherited = predecessor.brokerSockets
	}
	for _, address := range config.BrokerAddresses(l.settings) {
		socket := l.inherited[address]
		if socket == nil {
			var err error
			socket, err = Bind(address, "--port-per-broker")
			if err != nil {
				return err
			}
		}
		l.brokerSockets[address] = socket
	}
	return nil
}

// without returns the sockets that are not among others.
func (s brokerSockets) without(others brokerSockets) (rest []net.Listener) {
	for address, socket := range s {
		if others[address] == nil {
			rest = append(rest, socket)
		}
	}
	return rest
}

// addresses returns all that the listener has bound.
func (l *listener) addresses() []net.Addr {
	addresses := []net.Addr{l.socket.Addr()}
	for _, socket := range l.brokerSockets {
		addresses = append(addresses, socket.Addr())
	}
	return addresses
}
