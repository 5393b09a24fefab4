package transport

import (
	"errors"
	"fmt"
	"net"
	"strconv"
)

// The errors of ParseHostPort wrap one of these.
var (
	ErrNotHostPort = errors.New("is not host:port")
	ErrBadPort     = errors.New("has a bad port")
)

// ParseHostPort splits an address. It allows any host, even an empty one, and
// port 0, so callers add their own rules.
func ParseHostPort(address string) (host string, port uint16, err error) {
	host, digits, err := net.SplitHostPort(address)
	if err != nil {
		return "", 0, fmt.Errorf("%.80q %w", address, ErrNotHostPort)
	}
	number, err := strconv.ParseUint(digits, 10, 16)
	if err != nil {
		return "", 0, fmt.Errorf("%.80q %w", address, ErrBadPort)
	}
	return host, uint16(number), nil
}

// JoinHostPort is the inverse of ParseHostPort.
func JoinHostPort(host string, port uint16) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}
