package rule

import (
	"net/netip"
	"slices"
	"strings"
)

// Subject is the client that a Match is held against.
type Subject struct {
	Source netip.Addr
	// Principal is empty if the client has not logged in, or Culvert cannot tell as whom.
	Principal string
	ClientID  string
}

// Match selects clients, and perhaps only some of their requests. Each list
// that is not empty must have an entry that fits, so the zero value selects all.
type Match struct {
	Source    []netip.Prefix
	Principal Patterns
	ClientID  Patterns

	API, Topic, Group, Broker Patterns
}

// Selects reports whether the client is among those that m describes.
func (m *Match) Selects(s Subject) bool {
	return m.selectsSource(s.Source) && m.Principal.Allow(s.Principal) && m.ClientID.Allow(s.ClientID)
}

func (m *Match) selectsSource(source netip.Addr) bool {
	return len(m.Source) == 0 || slices.ContainsFunc(m.Source, func(network netip.Prefix) bool { return network.Contains(source) })
}

// needsNames reports whether a client's address is not enough to decide.
func (m *Match) needsNames() bool { return len(m.Principal)+len(m.ClientID) > 0 }

// Patterns are alternatives.
type Patterns []Pattern

// Allow reports whether there is no pattern, or one that fits the name.
func (p Patterns) Allow(name string) bool {
	return len(p) == 0 || slices.ContainsFunc(p, func(pattern Pattern) bool { return pattern.Fits(name) })
}

// Pattern is a name in which * stands for any text. No other character is
// special, since names hold dots, slashes and brackets.
type Pattern string

// Fits reports whether the pattern covers the whole name.
func (p Pattern) Fits(name string) bool {
	literal, rest, starred := strings.Cut(string(p), "*")
	if !starred {
		return name == literal
	}
	name, found := strings.CutPrefix(name, literal)
	for found {
		literal, rest, starred = strings.Cut(rest, "*")
		if !starred {
			return strings.HasSuffix(name, literal)
		}
		_, name, found = strings.Cut(name, literal)
	}
	return false
}
