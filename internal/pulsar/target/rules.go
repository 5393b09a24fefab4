package target

import (
	"errors"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"
)

// ErrForbidden is the verdict on an address that may not be dialled.
var ErrForbidden = errors.New("not among the brokers that the cluster named or --allow-brokers lists")

// Rule allows the hosts of a pattern or a network, on a range of ports.
type Rule struct {
	pattern   string // It has a slash for each dot, so that * stays within a label.
	network   netip.Prefix
	low, high uint16
}

// ParseRule reads HOST:PORT or HOST:LOW-HIGH. HOST is an address, a network
// such as 10.0.0.0/8 or [fd00::/64], or a name in which * matches within a label.
func ParseRule(s string) (Rule, error) {
	colon := strings.LastIndexByte(s, ':')
	host := strings.ToLower(strings.Trim(s[:max(colon, 0)], "[]"))
	lowText, highText, isRange := strings.Cut(s[colon+1:], "-")
	if !isRange {
		highText = lowText
	}
	low, lowErr := strconv.ParseUint(lowText, 10, 16)
	high, highErr := strconv.ParseUint(highText, 10, 16)
	if lowErr != nil || highErr != nil || low == 0 || low > high {
		return Rule{}, fmt.Errorf("%q needs a port or a range of ports, as in *.pulsar.internal:6650 or 10.0.0.0/24:6650-6651", s)
	}

	rule := Rule{low: uint16(low), high: uint16(high)}
	if ip, err := netip.ParseAddr(host); err == nil {
		rule.network = netip.PrefixFrom(ip, ip.BitLen())
	} else if network, err := netip.ParsePrefix(host); err == nil {
		rule.network = network
	} else if isPattern(host) {
		rule.pattern = labels(host)
	} else {
		return Rule{}, fmt.Errorf("%q starts with neither a host name, a pattern such as *.pulsar.internal, nor a network such as 10.0.0.0/24", s)
	}
	return rule, nil
}

// isPattern is false for a wildcard over an address, since as a pattern for
// names 10.0.*.* would allow 10.0.evil.example.
func isPattern(host string) bool {
	numeric := strings.Trim(host, "0123456789.*") == "" && strings.ContainsAny(host, "0123456789")
	return !numeric && hostName.MatchString(strings.ReplaceAll(host, "*", "x"))
}

func labels(host string) string { return strings.ReplaceAll(host, ".", "/") }

func (r Rule) hasPort(port uint16) bool { return r.low <= port && port <= r.high }

// Rules is the operator's list. An empty one limits nothing.
type Rules []Rule

// Check judges an address before it is resolved. The function that it returns
// must then approve each IP address that the name resolves to.
func (rs Rules) Check(a Address) (func(netip.AddrPort) error, error) {
	named := len(rs) == 0 || slices.ContainsFunc(rs, func(r Rule) bool {
		matches, _ := path.Match(r.pattern, labels(a.Host)) // ParseRule lets no malformed pattern through
		return matches && r.hasPort(a.Port)
	})
	approve := func(resolved netip.AddrPort) error {
		ip := resolved.Addr()
		if ip.IsLinkLocalUnicast() || ip.IsUnspecified() || ip.IsMulticast() {
			return ErrForbidden
		}
		if named || slices.ContainsFunc(rs, func(r Rule) bool { return r.network.Contains(ip) && r.hasPort(a.Port) }) {
			return nil
		}
		return ErrForbidden
	}

	if ip, err := netip.ParseAddr(a.Host); err == nil {
		return approve, approve(netip.AddrPortFrom(ip, a.Port))
	}
	if named || slices.ContainsFunc(rs, func(r Rule) bool { return r.network.IsValid() && r.hasPort(a.Port) }) {
		return approve, nil
	}
	return nil, ErrForbidden
}
