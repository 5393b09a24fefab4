package auth

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"culvert/internal/kafka/wire"
)

// Credential logs broker connections in as one principal. It is safe for
// concurrent use.
type Credential struct {
	// mechanism returns what one login presents.
	mechanism func(context.Context) (sasl.Mechanism, error)
	// refused, if set, hears of each Refusal and returns the error to report.
	refused func(error) error
}

func fixed(mechanism sasl.Mechanism) *Credential {
	return &Credential{mechanism: func(context.Context) (sasl.Mechanism, error) { return mechanism, nil }}
}

// Password returns a Credential for Plain, Scram256 or Scram512.
func Password(mechanism, user, password string) *Credential {
	if mechanism == Plain {
		return fixed(plain.Auth{User: user, Pass: password}.AsMechanism())
	}
	return scramCredential(mechanism, scram.Auth{User: user, Pass: password})
}

// DelegationToken returns a Credential for Scram256 or Scram512 that presents a
// token (KIP-48). Its HMAC is in base64.
func DelegationToken(mechanism, id, hmac string) *Credential {
	return scramCredential(mechanism, scram.Auth{User: id, Pass: hmac, IsToken: true})
}

// Login logs in a connection that has made its Handshake, or renews its session.
// The lifetime is zero for a session that does not end. A broker's verdict
// against the credential is a [*Refusal].
func (c *Credential) Login(ctx context.Context, conn *wire.Conn) (lifetime time.Duration, err error) {
	mechanism, err := c.mechanism(ctx)
	if err != nil {
		return 0, err
	}
	lifetime, err = converse(ctx, conn, mechanism)
	if c.refused != nil && IsRefusal(err) {
		err = c.refused(err)
	}
	return lifetime, err
}

// IsRefusal reports whether err wraps a [*Refusal].
func IsRefusal(err error) bool {
	_, ok := errors.AsType[*Refusal](err)
	return ok
}

func converse(ctx context.Context, conn *wire.Conn, mechanism sasl.Mechanism) (time.Duration, error) {
	offer, err := handshake(ctx, conn, mechanism.Name())
	if err == nil {
		err = declined(offer, mechanism.Name())
	}
	if err != nil {
		return 0, err
	}
	conversation, message, err := mechanism.Authenticate(ctx, conn.Address)
	for err == nil {
		var answer *kmsg.SASLAuthenticateResponse
		answer, err = authenticate(ctx, conn, message)
		if err != nil {
			return 0, err
		}
		var done bool
		done, message, err = conversation.Challenge(answer.SASLAuthBytes)
		if done && err == nil {
			return time.Duration(answer.SessionLifetimeMillis) * time.Millisecond, nil
		}
	}
	return 0, refuse("%s login failed: %v", mechanism.Name(), err)
}

func handshake(ctx context.Context, conn *wire.Conn, mechanism string) (*kmsg.SASLHandshakeResponse, error) {
	req := kmsg.NewPtrSASLHandshakeRequest()
	req.Version, req.Mechanism = 1, mechanism
	resp, err := conn.Request(ctx, req)
	if err != nil {
		return nil, err
	}
	return resp.(*kmsg.SASLHandshakeResponse), nil
}

// declined puts the error of a handshake into words.
func declined(offer *kmsg.SASLHandshakeResponse, mechanism string) error {
	switch offer.ErrorCode {
	case 0:
		return nil
	case kerr.UnsupportedSaslMechanism.Code:
		return refuse("the cluster does not offer %.40q; use one of %s", mechanism, strings.Join(offer.SupportedMechanisms, ", "))
	default:
		// No Refusal, since a renewal that comes too soon gets the same answer.
		return fmt.Errorf("the broker expects no login; its listener may not use SASL: %w", kerr.ErrorForCode(offer.ErrorCode))
	}
}

func authenticate(ctx context.Context, conn *wire.Conn, message []byte) (*kmsg.SASLAuthenticateResponse, error) {
	req := kmsg.NewPtrSASLAuthenticateRequest()
	req.SASLAuthBytes = message
	resp, err := conn.Ask(ctx, req)
	if err != nil {
		return nil, err
	}
	answer := resp.(*kmsg.SASLAuthenticateResponse)
	switch {
	case answer.ErrorCode == 0:
		return answer, nil
	case answer.ErrorCode != kerr.SaslAuthenticationFailed.Code:
		return nil, fmt.Errorf("SASLAuthenticate to %s: %w", conn.Address, kerr.ErrorForCode(answer.ErrorCode))
	case answer.ErrorMessage == nil:
		return nil, refuse("the broker refused the credentials")
	default:
		return nil, refuse("%s", *answer.ErrorMessage)
	}
}

// replay is a mechanism of one message, which a client has composed.
type replay struct {
	name    string
	message []byte
}

func (r replay) Name() string { return r.name }

func (r replay) Authenticate(context.Context, string) (sasl.Session, []byte, error) {
	return r, r.message, nil
}

// Challenge takes any content for a refusal, as OAUTHBEARER has it (RFC 7628).
func (replay) Challenge(answer []byte) (done bool, next []byte, err error) {
	if len(answer) > 0 {
		return false, nil, fmt.Errorf("%.200s", answer)
	}
	return true, nil, nil
}
