package pulsar

import (
	"context"
	"sync"
	"time"

	"culvert/internal/pulsar/link"
	"culvert/internal/pulsar/login"
	"culvert/internal/pulsar/wire"
	"culvert/internal/transport"
)

// maxRenewalWaits bounds the wait for an answer that a backlog holds up.
const maxRenewalWaits = 6

var errStale = &wire.Refusal{Code: wire.AuthenticationError, Message: "the client's credential has expired, and it gave no new one"}

// credentials keeps a client's login fresh. Several brokers, and Culvert
// itself, may want a new credential at once; the client is asked only once.
type credentials struct {
	*login.Identity
	client *link.Link

	mu sync.Mutex // guards what follows
	// asking are the legs that await the answer to the open challenge.
	asking map[*link.Link]struct{}
	// answered is closed by that answer, and nil while no challenge is open.
	answered chan struct{}
}

// challenge passes a challenge to the client. The answer goes to leg, unless that is nil.
func (c *credentials) challenge(cmd wire.Command, leg *link.Link) <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.answered == nil {
		c.answered, c.asking = make(chan struct{}), map[*link.Link]struct{}{}
		c.client.Send(cmd)
	}
	if leg != nil {
		c.asking[leg] = struct{}{}
	}
	return c.answered
}

// answer takes the client's AUTH_RESPONSE. Only a broker that asked gets it:
// in proxy-role mode any other would take it for Culvert's own credential.
func (c *credentials) answer(response wire.Command) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.answered == nil {
		return nil // nobody would check it, so it says nothing about the client
	}
	if err := c.Refresh(response.Body); err != nil {
		return err
	}
	for leg := range c.asking {
		leg.Send(response)
	}
	close(c.answered)
	c.answered, c.asking = nil, nil
	return nil
}

// renew asks the client for a new credential and waits for it.
func (c *credentials) renew(ctx context.Context) error {
	challenge, able := c.Challenge()
	if !able {
		return errStale
	}
	answered := c.challenge(challenge, nil)
	for range maxRenewalWaits {
		select {
		case <-answered:
			return nil
		case <-time.After(transport.LoginTime):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if signs := c.client.Signs(); !signs.Paused && !signs.Behind {
			break
		}
	}
	return errStale
}

// keepFresh renews each token that Culvert has verified when it expires.
func (c *credentials) keepFresh(ctx context.Context) error {
	for {
		var due <-chan time.Time
		expires := c.Expires()
		if !expires.IsZero() {
			due = time.After(time.Until(expires))
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-due:
		}
		if c.Expires().Equal(expires) {
			if err := c.renew(ctx); err != nil {
				return err
			}
		}
	}
}
