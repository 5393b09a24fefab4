package auth_test

import (
	"context"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"
)

// homeMade is a mechanism that Culvert has never heard of.
const homeMade = "HOME-MADE"

// opaque is the broker's side of a login in two rounds, whose last answer is given.
func (s *secured) opaque(l *link, last string) func(string) (string, error) {
	return func(message string) (string, error) {
		user, secret, isProof := strings.Cut(message, ":")
		switch {
		case !isProof:
			return "prove it", nil
		case s.passwords[user] != secret:
			return "", errCredentials
		}
		l.candidate = user
		return last, nil
	}
}

// opaqueLogin is the client's side.
type opaqueLogin struct{ mechanism, user, secret string }

func (o opaqueLogin) Name() string { return o.mechanism }

func (o opaqueLogin) Authenticate(context.Context, string) (sasl.Session, []byte, error) {
	return o, []byte("hello"), nil
}

func (o opaqueLogin) Challenge(answer []byte) (done bool, next []byte, err error) {
	return string(answer) != "prove it", []byte(o.user + ":" + o.secret), nil
}
