package auth

import (
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/wire"
)

const (
	// tokenLifetime bounds how long a delegation token outlives the password
	// that it was made with. Tokens are replaced, never renewed.
	tokenLifetime = time.Hour
	// tokenSpread is how long a broker may take to hear of a new token.
	tokenSpread = 10 * time.Second
)

// delegations holds a delegation token for each user who has logged in lately.
type delegations struct {
	mu    sync.Mutex
	users map[string]*leaseholder
}

func (d *delegations) of(user string) *leaseholder {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.users[user] == nil {
		if d.users == nil {
			d.users = map[string]*leaseholder{}
		}
		maps.DeleteFunc(d.users, func(_ string, h *leaseholder) bool { return len(h.turn) == 0 && !h.current.Load().valid() })
		d.users[user] = newLeaseholder()
	}
	return d.users[user]
}

// credential returns the user's token and its end. The witness must have logged
// in as that user just now: the token is no proof of anything.
func (d *delegations) credential(ctx context.Context, witness *wire.Conn, mechanism, user string) (*Credential, time.Time, error) {
	token, err := d.of(user).get(ctx, func(ctx context.Context) (*lease, error) { return createToken(ctx, witness) })
	if err != nil {
		return nil, time.Time{}, err
	}
	credential := DelegationToken(mechanism, token.id, token.secret)
	credential.refused = func(err error) error {
		if time.Since(token.start) < tokenSpread {
			return fmt.Errorf("the broker does not know the new delegation token yet: %s", err.Error())
		}
		token.refused.Store(true)
		return err
	}
	return credential, token.end, nil
}

// createToken asks for a token of the connection's own principal, which takes no ACL.
func createToken(ctx context.Context, conn *wire.Conn) (*lease, error) {
	req := kmsg.NewPtrCreateDelegationTokenRequest()
	req.MaxLifetimeMillis = tokenLifetime.Milliseconds()
	version, offered := wire.Negotiate(conn.Versions, req)
	if !offered {
		return nil, errNoTokens
	}
	req.Version = version
	start := time.Now()
	resp, err := conn.Request(ctx, req)
	if err != nil {
		return nil, err
	}
	token := resp.(*kmsg.CreateDelegationTokenResponse)
	switch err := kerr.ErrorForCode(token.ErrorCode); {
	case token.ErrorCode == kerr.DelegationTokenAuthDisabled.Code:
		return nil, errNoTokens
	case kerr.IsRetriable(err):
		return nil, fmt.Errorf("creating a delegation token: %w", err)
	case err != nil:
		return nil, refuse("Culvert got no delegation token: %v", err)
	}
	// The difference is free of the skew between the broker's clock and ours.
	lifetime := time.Duration(token.ExpiryTimestamp-token.IssueTimestamp) * time.Millisecond
	return &lease{id: token.TokenID, secret: base64.StdEncoding.EncodeToString(token.HMAC), start: start, end: start.Add(lifetime)}, nil
}
