package auth

import (
	"bytes"
	"context"
	"regexp"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/wire"
)

// exchange is a client's login while it is being relayed.
type exchange struct {
	mechanism string
	witness   *wire.Conn
	broker    *topology.Broker
	client    Client
	offer     *kmsg.SASLHandshakeResponse
	// renews is set when the witness holds the client's previous session, so
	// that the broker itself insists on the same principal.
	renews bool
	// delegated is set when the lanes log in with a token, and so with fewer rights than the witness.
	delegated bool
	// bare is set after a handshake in version 0.
	bare   bool
	user   string
	rounds []round

	progress progress
	// The broker's latest answer gave this lifetime, to a message that was sent then.
	lifetime time.Duration
	sent     time.Time
}

// round is a message of the client and the broker's answer.
type round struct{ message, answer []byte }

// session is a login that a broker has accepted. It is never changed.
type session struct {
	mechanism  string
	user       string
	credential *Credential // It is nil once the client is pinned.
	end        time.Time   // It is zero if there is none.
	// tokenEnd is when the client's token can open no further lane. Brokers may
	// let the session, and so its open lanes, last beyond that.
	tokenEnd time.Time
}

// renewBy returns when the client must have logged in again, or zero.
func (s *session) renewBy() time.Time {
	if s.end.IsZero() || !s.tokenEnd.IsZero() && s.tokenEnd.Before(s.end) {
		return s.tokenEnd
	}
	return s.end
}

func (s *session) expired() bool { return !s.end.IsZero() && !time.Now().Before(s.end) }

func (x *exchange) close() {
	if x != nil {
		x.witness.Close()
	}
}

func isScram(mechanism string) bool { return mechanism == Scram256 || mechanism == Scram512 }

// isOpaque tells a mechanism whose messages Culvert cannot read.
func isOpaque(mechanism string) bool {
	return mechanism != Plain && mechanism != OAuthBearer && !isScram(mechanism)
}

// relay passes one message on. The session is nil until the broker has accepted
// the client, and stays so if the client is to be pinned.
func (l *Logins) relay(ctx context.Context, x *exchange, message []byte) (answer []byte, accepted *session, err error) {
	ctx, cancel := wire.WithTimeout(ctx, wire.LoginTime)
	defer cancel()
	if len(x.rounds) == 0 && !isOpaque(x.mechanism) {
		var ok bool
		x.user, ok = userOf(x.mechanism, message)
		if !ok {
			return nil, nil, refuse("the first %s message is malformed; check the client's SASL settings", x.mechanism)
		}
	}
	x.sent = time.Now()
	verdict, err := authenticate(ctx, x.witness, message)
	if err != nil {
		return nil, nil, x.weigh(err)
	}
	answer, x.lifetime = verdict.SASLAuthBytes, time.Duration(verdict.SessionLifetimeMillis)*time.Millisecond
	if isOpaque(x.mechanism) {
		x.progress = x.opaqueProgress(answer)
		return answer, nil, nil
	}
	x.rounds = append(x.rounds, round{message, answer})

	// No error is not yet a yes: OAUTHBEARER and SCRAM can both refuse in an
	// answer's content.
	accepted = &session{mechanism: x.mechanism, user: x.user}
	switch first := len(x.rounds) == 1; {
	case first && len(answer) > 0:
		return answer, nil, nil
	case first && !isScram(x.mechanism):
		accepted.credential = fixed(replay{x.mechanism, message})
		// A token that the broker takes although our clock has it expired would be renewed without end.
		if claims, _ := bearerClaims(message); x.mechanism == OAuthBearer && claims.ExpiresAt != nil && time.Until(claims.ExpiresAt.Time) > time.Second {
			accepted.tokenEnd = claims.ExpiresAt.Time
		}
	case !first && isScram(x.mechanism) && serverFinal.Match(answer):
		accepted.credential, accepted.end, err = l.scramLanes(ctx, x)
		if IsRefusal(err) && x.client.Pinnable {
			x.progress = over
			return answer, nil, nil
		}
		if err != nil {
			return nil, nil, err
		}
	default:
		return nil, nil, refuse("the broker did not accept the %s login", x.mechanism)
	}
	end := x.sent.Add(x.lifetime)
	if x.lifetime > 0 && (accepted.end.IsZero() || end.Before(accepted.end)) {
		accepted.end = end
	}
	return answer, accepted, nil
}

var bearerMessage = regexp.MustCompile(`^n,(?:a=[^,]*)?,\x01(?:[^\x01]+\x01)*?auth=\w+ +([^\x01]+)\x01`)

// bearerClaims reads the token in a client's message, which the broker verifies.
func bearerClaims(message []byte) (claims jwt.RegisteredClaims, wellFormed bool) {
	m := bearerMessage.FindSubmatch(message)
	if m != nil {
		_, _, _ = jwt.NewParser().ParseUnverified(string(m[1]), &claims)
	}
	return claims, m != nil
}

// userOf reads whom a client's first message names. A bearer token that is no
// JWT names nobody that Culvert can tell.
func userOf(mechanism string, message []byte) (user string, ok bool) {
	switch mechanism {
	case Plain:
		if fields := bytes.SplitN(message, []byte{0}, 4); len(fields) == 3 {
			user = string(fields[1])
		}
	case OAuthBearer:
		claims, ok := bearerClaims(message)
		return claims.Subject, ok
	default:
		user, _ = scramUser(message)
	}
	return user, user != ""
}
