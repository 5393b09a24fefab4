// Package target decides which broker addresses may be dialled. A client names
// the broker of each data connection, so without it Culvert would be an open relay.
package target

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"

	"culvert/internal/transport"
)

// aliasSuffix ends a name that stands for a broker and resolves nowhere.
const aliasSuffix = ".culvert.invalid"

var hostName = regexp.MustCompile(`^[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*$`)

// Address is a host and a port in their one canonical spelling.
type Address struct {
	Host string
	Port uint16
}

// Parse reads host:port strictly. An Alias gives the address it stands for.
func Parse(s string) (Address, error) {
	const maxBytes = 300
	host, port, err := transport.ParseHostPort(strings.ToLower(s))
	host, aliased := strings.CutSuffix(strings.TrimSuffix(host, "."), aliasSuffix)
	literal := host
	if aliased {
		literal = strings.ReplaceAll(host, "-", ":")
	}
	ip, ipErr := netip.ParseAddr(literal)
	if ipErr == nil {
		host = ip.Unmap().String()
	}
	if err != nil || port == 0 || len(s) > maxBytes || ip.Zone() != "" || ipErr != nil && !hostName.MatchString(host) {
		return Address{}, fmt.Errorf("%.80q is not host:port", s)
	}
	return Address{host, port}, nil
}

func (a Address) String() string { return transport.JoinHostPort(a.Host, a.Port) }

// Alias returns another name for the address, which any Culvert understands.
// A client does not name a broker whose address equals the one it dialled.
func (a Address) Alias() Address {
	if ip, err := netip.ParseAddr(a.Host); err == nil {
		a.Host = strings.ReplaceAll(ip.StringExpanded(), ":", "-")
	}
	a.Host += aliasSuffix
	return a
}
