package auth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/aws/aws-msk-iam-sasl-signer-go/signer"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"golang.org/x/oauth2"
)

// assumedLifetime is that of an access token whose issuer states none.
const assumedLifetime = time.Minute

// ErrNoToken is wrapped by the failures of an Issuer.
var ErrNoToken = errors.New("no token from --sasl-token-url")

// Issuer gives out access tokens, as an OAuth server does.
type Issuer interface {
	Token(context.Context) (*oauth2.Token, error)
}

// OAuth returns an OAUTHBEARER Credential. The extensions go to the broker with
// each token (KIP-342).
func OAuth(issuer Issuer, extensions map[string]string) *Credential {
	return bearer(extensions, func(ctx context.Context) (*lease, error) {
		start := time.Now()
		token, err := issuer.Token(ctx)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrNoToken, err)
		}
		return &lease{secret: token.AccessToken, start: start, end: cmp.Or(token.Expiry, start.Add(assumedLifetime))}, nil
	})
}

// MSKIAM returns a Credential for Amazon MSK's IAM access control. It signs with
// what AWS's SDK finds for the profile, or for its default one if that is "".
func MSKIAM(region, profile string) *Credential {
	return bearer(nil, func(ctx context.Context) (*lease, error) {
		start := time.Now()
		token, endMillis, err := signer.GenerateAuthTokenFromProfile(ctx, region, profile)
		if err != nil {
			return nil, fmt.Errorf("cannot sign for AWS MSK; check AWS_PROFILE or the access keys: %w", err)
		}
		return &lease{secret: token, start: start, end: time.UnixMilli(endMillis)}, nil
	})
}

func bearer(extensions map[string]string, issue func(context.Context) (*lease, error)) *Credential {
	holder := newLeaseholder()
	return &Credential{
		mechanism: func(ctx context.Context) (sasl.Mechanism, error) {
			token, err := holder.get(ctx, issue)
			if err != nil {
				return nil, err
			}
			return oauth.Auth{Token: token.secret, Extensions: extensions}.AsMechanism(), nil
		},
		refused: func(err error) error {
			// An assumed AWS role is a new principal each time. That only keeps an
			// open connection from being renewed, and Kafka has no code for it.
			if strings.Contains(err.Error(), "Cannot change principals") {
				return errors.New(err.Error())
			}
			holder.current.Load().refused.Store(true)
			return err
		},
	}
}
