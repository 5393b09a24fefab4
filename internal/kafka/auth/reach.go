package auth

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/wire"
)

// This file says which logins can pass, and what would help those that cannot.

const perBrokerRemedy = "give each broker its own address with --name-per-broker or --port-per-broker"

var errNoTokens = &Refusal{"the cluster issues no delegation tokens; set delegation.token.secret.key on the brokers, " +
	"give Culvert the passwords in --scram-users, or " + perBrokerRemedy}

// replays reports whether Culvert may be able to repeat a login on further connections.
func (o Options) replays(mechanism string) bool {
	return mechanism == Plain || mechanism == OAuthBearer || isScram(mechanism) && (o.Password != nil || o.DelegationTokens)
}

// remedy names the settings that let a mechanism pass.
func remedy(mechanism string) string {
	if isScram(mechanism) {
		return perBrokerRemedy + ", or use --scram-users or --scram-delegation-tokens"
	}
	return perBrokerRemedy
}

// usable returns the mechanisms by which a client can log in.
func (l *Logins) usable(client Client, mechanisms []string) []string {
	return slices.DeleteFunc(slices.Clone(mechanisms), func(m string) bool { return !client.Pinnable && !l.options.replays(m) })
}

// Obstacle returns why no client can log in without being pinned, and what would
// help. Both are "" if some can.
func (o Options) Obstacle(offered []string, issuesTokens bool) (cause, help string) {
	lacksTokens := o.DelegationTokens && !issuesTokens
	o.DelegationTokens = o.DelegationTokens && issuesTokens
	lacksPasswords := o.HoldsNone != nil && o.HoldsNone()
	if lacksPasswords {
		o.Password = nil
	}
	if len(offered) == 0 || o.Own != nil || slices.ContainsFunc(offered, o.replays) {
		return "", ""
	}
	cause = "the cluster wants a login by " + strings.Join(offered, " or ") + ", which is good for one broker only"
	switch scram := slices.ContainsFunc(offered, isScram); {
	case scram && lacksTokens:
		return cause + ", and it issues no tokens for --scram-delegation-tokens", perBrokerRemedy + ", use --scram-users, or set delegation.token.secret.key on the brokers"
	case scram && lacksPasswords:
		return cause + ", and Culvert can read no user's password", "add them to --scram-users, or " + perBrokerRemedy
	case scram:
		return cause, remedy(Scram256)
	}
	return cause, perBrokerRemedy
}

// Obstacle is Options.Obstacle for the cluster as it is known now.
func (l *Logins) Obstacle(cluster *topology.Snapshot) (cause, help string) {
	return l.options.Obstacle(cluster.Mechanisms, l.issuesTokens(cluster))
}

// issuesTokens is true until a broker says otherwise, which Kafka does only to a
// user who has logged in. That holds until a broker has restarted, since a new
// key for tokens takes that.
func (l *Logins) issuesTokens(cluster *topology.Snapshot) bool {
	if slices.ContainsFunc(cluster.Versions(), func(v *kmsg.ApiVersionsResponse) bool { return !OffersTokens(v) }) {
		return false
	}
	denied := l.noTokensAt.Load()
	return denied == nil || slices.ContainsFunc(cluster.Brokers, func(b topology.Broker) bool { return b.Health == topology.Up && b.Since.After(*denied) })
}

// OffersTokens reports whether a broker has the request that creates delegation tokens.
func OffersTokens(versions *kmsg.ApiVersionsResponse) bool {
	_, _, offered := wire.Range(versions, kmsg.CreateDelegationToken.Int16())
	return offered
}

// noteTokens keeps what came of the wish for a token.
func (l *Logins) noteTokens(err error) {
	if err == nil {
		l.noTokensAt.Store(nil)
	} else if errors.Is(err, errNoTokens) {
		l.noTokensAt.Store(new(time.Now()))
	}
}
