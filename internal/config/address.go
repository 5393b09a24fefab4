package config

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"culvert/internal/transport"
)

// Address is a host and a port that can be dialled.
type Address string

// UnmarshalText validates the address. Empty text leaves it unset.
func (a *Address) UnmarshalText(text []byte) error {
	var listen ListenAddress
	if err := listen.UnmarshalText(text); err != nil {
		return err
	}
	if host, port := listen.split(); listen != "" && (port == 0 || host == "" || net.ParseIP(host).IsUnspecified()) {
		return fmt.Errorf("%q is not an address that can be dialled; name a host and a port, as in localhost:9092", text)
	}
	*a = Address(listen)
	return nil
}

// Addresses is a list of Address.
type Addresses []Address

// Strings returns the addresses as host:port.
func (a Addresses) Strings() []string {
	texts := make([]string, len(a))
	for i, address := range a {
		texts[i] = string(address)
	}
	return texts
}

// ListenAddress is an Address whose host may be empty, for every interface,
// and whose port may be 0, for any free one.
type ListenAddress string

var hostName = regexp.MustCompile(`^[\w.-]*$`)

func validHost(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil || hostName.MatchString(host)
}

// UnmarshalText validates the address. Empty text leaves it unset.
func (a *ListenAddress) UnmarshalText(raw []byte) error {
	text := strings.TrimSpace(string(raw))
	if text == "" {
		*a = ""
		return nil
	}
	if _, bare, ok := strings.Cut(text, "://"); ok {
		return fmt.Errorf("%q has a scheme; write %s, as TLS and logins have settings of their own", text, bare)
	}
	host, port, err := transport.ParseHostPort(text)
	if errors.Is(err, transport.ErrBadPort) {
		return fmt.Errorf("%w; use a number up to 65535", err)
	} else if err != nil {
		return fmt.Errorf("%w; %s", err, addressAdvice(text))
	}
	if !validHost(host) {
		return fmt.Errorf("%q has a bad host; use a name or an IP address", text)
	}
	*a = ListenAddress(transport.JoinHostPort(host, port))
	return nil
}

func addressAdvice(text string) string {
	switch _, notNumber := strconv.Atoi(text); {
	case notNumber == nil:
		return "add the host, as in 127.0.0.1:" + text
	case !strings.Contains(text, ":"):
		return "add the port, as in " + text + ":9092"
	default:
		return "put commas between addresses, and brackets around IPv6, as in [::1]:9092"
	}
}

func (a ListenAddress) split() (host string, port uint16) {
	host, port, _ = transport.ParseHostPort(string(a))
	return host, port
}

// Loopback reports whether only this machine can connect to the address.
func (a ListenAddress) Loopback() bool {
	host, _ := a.split()
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

// AnyPort reports whether the system picks the port.
func (a ListenAddress) AnyPort() bool {
	_, port := a.split()
	return a != "" && port == 0
}

// collides reports whether the two addresses cannot both be bound.
func (a ListenAddress) collides(b ListenAddress) bool {
	hostA, portA := a.split()
	hostB, portB := b.split()
	everywhere := func(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }
	return portA == portB && !a.AnyPort() && (hostA == hostB || everywhere(hostA) || everywhere(hostB))
}

// Network is a CIDR prefix, or one IP address.
type Network struct{ netip.Prefix }

// UnmarshalText validates the network.
func (n *Network) UnmarshalText(text []byte) error {
	if ip, err := netip.ParseAddr(string(text)); err == nil {
		n.Prefix = netip.PrefixFrom(ip, ip.BitLen())
		return nil
	}
	var err error
	n.Prefix, err = netip.ParsePrefix(string(text))
	if err != nil {
		return fmt.Errorf("%q is not a network; write it like 10.0.0.0/8 or 10.1.2.3", text)
	}
	return nil
}

// Redirect is FROM=TO, where each side is a host or a host:port.
type Redirect struct{ From, To string }

// UnmarshalText validates both sides.
func (r *Redirect) UnmarshalText(text []byte) error {
	from, to, _ := strings.Cut(string(text), "=")
	r.From, r.To = strings.ToLower(strings.TrimSpace(from)), strings.TrimSpace(to)
	for _, side := range []string{r.From, r.To} {
		if side == "" {
			return fmt.Errorf("%q is not FROM=TO; write it like kafka:9092=127.0.0.1:19092", text)
		}
		if !validHost(side) {
			if err := new(Address).UnmarshalText([]byte(side)); err != nil {
				return err
			}
		}
	}
	return nil
}
