package auth

import (
	"context"
	"crypto/hmac"
	"encoding/base64"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	franzscram "github.com/twmb/franz-go/pkg/sasl/scram"
	"github.com/xdg-go/scram"
)

// The messages of RFC 5802. The client's first is held to less than a broker
// takes, so that the two cannot read different users out of it.
var (
	clientFirst = regexp.MustCompile(`^n,(?:a=[^,]+)?,(n=((?:[^,=]|=2C|=3D)+),r=[^,]+(,tokenauth=true)?)$`)
	serverFirst = regexp.MustCompile(`^r=[^,]+,s=([^,]+),i=([0-9]{1,6})(?:,|$)`)
	clientFinal = regexp.MustCompile(`^(.+),p=[^,]+$`)
	serverFinal = regexp.MustCompile(`^v=([^,]+)`)

	nameEscapes = strings.NewReplacer("=2C", ",", "=3D", "=")
)

func scramCredential(mechanism string, user franzscram.Auth) *Credential {
	if !user.IsToken {
		return fixed(newScramKeys(mechanism, user.User, user.Pass))
	}
	if mechanism == Scram512 {
		return fixed(user.AsSha512Mechanism())
	}
	return fixed(user.AsSha256Mechanism())
}

// scramUser reads a client's first message. The user is "" if it is malformed,
// and a token's id if isToken is set.
func scramUser(message []byte) (user string, isToken bool) {
	m := clientFirst.FindSubmatch(message)
	if m == nil {
		return "", false
	}
	return nameEscapes.Replace(string(m[2])), m[3] != nil
}

// scramLanes finds what the lanes of an accepted SCRAM user log in with, and
// when that ends, if it does.
func (l *Logins) scramLanes(ctx context.Context, x *exchange) (*Credential, time.Time, error) {
	user, isToken := scramUser(x.rounds[0].message)
	var password string
	if l.options.Password != nil {
		var err error
		password, err = l.options.Password(user)
		if err != nil {
			return nil, time.Time{}, fmt.Errorf("--scram-users: %w", err)
		}
	}
	var keys *scramKeys
	if password != "" {
		keys = l.scramUsers.keysOf(x.mechanism, user, password)
	}
	switch proved := keys != nil && keys.signed(x.rounds[0], x.rounds[1]); {
	case proved && isToken:
		return DelegationToken(x.mechanism, user, password), time.Time{}, nil
	case proved:
		return fixed(keys), time.Time{}, nil
	case l.options.DelegationTokens && !isToken: // one token cannot create another
		credential, end, err := l.tokens.credential(ctx, x.witness, x.mechanism, user)
		l.noteTokens(err)
		x.delegated = true
		return credential, end, err
	case password != "":
		return nil, time.Time{}, refuse("the cluster accepts %q, but Culvert holds another password; update its --scram-users", user)
	default:
		return nil, time.Time{}, refuse("the cluster accepts %q, but Culvert holds no password; add it to its --scram-users, or %s", user, perBrokerRemedy)
	}
}

// signed reports whether the broker's signature under an exchange comes
// from the password, which is then the one that the client has proved.
func (k *scramKeys) signed(first, final round) bool {
	opening, challenge := clientFirst.FindSubmatch(first.message), serverFirst.FindSubmatch(first.answer)
	proof, verdict := clientFinal.FindSubmatch(final.message), serverFinal.FindSubmatch(final.answer)
	if opening == nil || challenge == nil || proof == nil || verdict == nil {
		return false
	}
	// Whatever fails here ends in a signature that differs.
	salt, _ := base64.StdEncoding.DecodeString(string(challenge[1]))
	iterations, _ := strconv.Atoi(string(challenge[2]))
	keys, err := k.GetStoredCredentialsWithError(scram.KeyFactors{Salt: string(salt), Iters: iterations})
	signature := hmac.New(hashOf(k.mechanism), keys.ServerKey)
	_, _ = fmt.Fprintf(signature, "%s,%s,%s", opening[1], first.answer, proof[1])
	return err == nil && hmac.Equal(verdict[1], base64.StdEncoding.AppendEncode(nil, signature.Sum(nil)))
}
