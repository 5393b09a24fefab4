package auth

import (
	"context"
	"time"
)

// Issued returns an OAUTHBEARER Credential that takes its tokens from issue.
func Issued(issue func() (token string, lifetime time.Duration)) *Credential {
	return bearer(nil, func(context.Context) (*lease, error) {
		token, lifetime := issue()
		return &lease{secret: token, start: time.Now(), end: time.Now().Add(lifetime)}, nil
	})
}
