package transport

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
)

// ErrOwnListener is the error of a dial that would have led back to Culvert.
var ErrOwnListener = errors.New("that is Culvert's own listener, not a broker: " +
	"use another --listen port, or redirect the broker's address with --dial-map")

// OwnListeners is the set of addresses that the process listens on. The zero
// value is empty.
type OwnListeners struct {
	mu    sync.Mutex
	addrs []netip.AddrPort
}

// Set replaces the addresses.
func (o *OwnListeners) Set(addrs ...net.Addr) {
	parsed := make([]netip.AddrPort, len(addrs))
	for i, addr := range addrs {
		parsed[i] = unmap(addrPort(addr))
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.addrs = parsed
}

func (o *OwnListeners) contains(target netip.AddrPort) bool {
	if o == nil {
		return false
	}
	o.mu.Lock()
	addrs := o.addrs
	o.mu.Unlock()
	return slices.ContainsFunc(addrs, func(own netip.AddrPort) bool {
		return own.Port() == target.Port() && reaches(target.Addr(), own.Addr())
	})
}

// reaches reports whether a dial to target arrives at a socket bound to own.
func reaches(target, own netip.Addr) bool {
	switch {
	case target.IsUnspecified(): // The system takes it for loopback.
		return own.IsUnspecified() || own.IsLoopback()
	case own.IsUnspecified():
		return target.IsLoopback() || isLocal(target)
	default:
		return target == own
	}
}

func isLocal(ip netip.Addr) bool {
	addrs, _ := net.InterfaceAddrs()
	return slices.ContainsFunc(addrs, func(addr net.Addr) bool {
		network, ok := addr.(*net.IPNet)
		return ok && network.IP.Equal(ip.AsSlice())
	})
}
