package auth

import (
	"context"
	"sync"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/xdg-go/scram"
)

// scramKeys is a user's password with the keys that have been derived from it.
// Deriving them takes milliseconds, which a crowd would pay for each of its
// connections. It is a sasl.Mechanism, and safe for concurrent use.
type scramKeys struct {
	*scram.Client
	mechanism, password string
}

func hashOf(mechanism string) scram.HashGeneratorFcn {
	if mechanism == Scram512 {
		return scram.SHA512
	}
	return scram.SHA256
}

// newScramKeys leaves the names as they are, as Kafka does.
func newScramKeys(mechanism, user, password string) *scramKeys {
	client, _ := hashOf(mechanism).NewClientUnprepped(user, password, "") // Only preparing them can fail.
	return &scramKeys{Client: client, mechanism: mechanism, password: password}
}

func (k *scramKeys) Name() string { return k.mechanism }

func (k *scramKeys) Authenticate(context.Context, string) (sasl.Session, []byte, error) {
	session := scramSession{k.NewConversation()}
	_, first, err := session.Challenge(nil)
	return session, first, err
}

type scramSession struct{ *scram.ClientConversation }

func (s scramSession) Challenge(challenge []byte) (done bool, message []byte, err error) {
	reply, err := s.Step(string(challenge))
	return s.Valid(), []byte(reply), err
}

// scramUsers holds the keys of those users in Options.Password who have logged in.
type scramUsers struct{ byName sync.Map }

func (u *scramUsers) keysOf(mechanism, user, password string) *scramKeys {
	name := [2]string{mechanism, user}
	if known, ok := u.byName.Load(name); ok && known.(*scramKeys).password == password {
		return known.(*scramKeys)
	}
	keys := newScramKeys(mechanism, user, password)
	u.byName.Store(name, keys)
	return keys
}
