// Package auth logs in to Kafka brokers, for Culvert and for its clients.
//
// Culvert judges no password and no token. A client's SASL exchange is relayed
// to a broker on a connection of its own, the witness, and only that broker's
// verdict opens the client's [Gate]. What is left is to give the client's lanes
// a [Credential] for the same principal: the client's own message for PLAIN and
// OAUTHBEARER, and for SCRAM, which cannot be replayed, a password that Culvert
// holds or a delegation token that the user creates on the witness. Except
// with a token, the witness then serves as the first lane.
//
// Any other login is good for the witness alone. Where the client can do with one
// broker, the Gate hands the witness over to be its only lane: the client is pinned.
package auth

import (
	"fmt"
	"sync/atomic"
	"time"

	"culvert/internal/extra"
	"culvert/internal/kafka/topology"
	"culvert/internal/transport"
)

// The names of the SASL mechanisms.
const (
	Plain       = "PLAIN"
	Scram256    = "SCRAM-SHA-256"
	Scram512    = "SCRAM-SHA-512"
	OAuthBearer = "OAUTHBEARER"
	GSSAPI      = "GSSAPI"
)

// Options configures logins. With the zero value, clients log in by PLAIN or
// OAUTHBEARER wherever the cluster asks for it.
type Options struct {
	// Own logs in for clients that do not. Nil leaves them to the cluster's rules.
	Own *Credential
	// Password returns the SCRAM password of a user whom a broker has accepted,
	// or "" if Culvert holds none. It may be nil.
	Password func(user string) (string, error)
	// HoldsNone reports whether Password has one for no user at all. It may be nil.
	HoldsNone func() bool
	// DelegationTokens serves the SCRAM users whose password is not held.
	DelegationTokens bool
}

// Cluster is how logins reach the brokers.
type Cluster struct {
	Snapshot func() *topology.Snapshot
	Dial     transport.Dial
	// Extra pays for logins that are raced. It may be nil.
	Extra *extra.Budget
}

// Logins is what the clients of one listener share.
type Logins struct {
	options    Options
	cluster    Cluster
	tokens     delegations
	scramUsers scramUsers
	turns      atomic.Uint32 // So many opaque logins have gone to a broker that was guessed.
	// noTokensAt is when a broker last said that it issues no delegation tokens, or nil.
	noTokensAt atomic.Pointer[time.Time]
}

// New returns the Logins of a listener.
func New(options Options, cluster Cluster) *Logins {
	return &Logins{options: options, cluster: cluster}
}

// Required reports whether the cluster is known to want a login that Culvert
// does not make itself.
func (l *Logins) Required() bool {
	return l.options.Own == nil && len(l.cluster.Snapshot().Mechanisms) > 0
}

// Refusal is a login that was turned down, as opposed to one that could not be
// tried. Its text holds no secret.
type Refusal struct{ Reason string }

func (r *Refusal) Error() string { return r.Reason }

func refuse(format string, args ...any) error { return &Refusal{fmt.Sprintf(format, args...)} }
