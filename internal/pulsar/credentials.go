package pulsar

import (
	"context"
	"sync"
	"time"

	"culvert/internal/pulsar/link"
	"culvert/internal/pulsar/login"
	"culvert/internal/pulsar/wire"
)

const (
	// A broker looks for expired credentials once a minute, and expects the
	// answer to its challenge by the next look.
	refreshCheck = time.Minute
	// maxAnswerWaits bounds the wait for an answer that a backlog holds up.
	maxAnswerWaits = 3
	// The pause before a client that has offered its old credential is asked again.
	firstRenewalPause, lastRenewalPause = 250 * time.Millisecond, 5 * time.Second
)

var errStale = &wire.Refusal{Code: wire.AuthenticationError, Message: "the client's credential has expired, and it gave no new one"}

// credentials keeps a client's login fresh. Several brokers, and Culvert
// itself, may want a new credential at once; the client is asked only once.
type credentials struct {
	*login.Identity
	client *link.Link
	// severalRounds is set for a login that cannot be repeated at another broker.
	severalRounds bool

	mu sync.Mutex // It guards the fields below.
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
		return nil // Nobody would check it, so it says nothing about the client.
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

// renew asks the client for a credential until it has had more than so many
// renewals, or for as long as patience. Clients cache their token, and offer
// it once more if they are asked just as it expires.
func (c *credentials) renew(ctx context.Context, renewals int, patience time.Duration) error {
	giveUp := time.Now().Add(patience)
	for pause := firstRenewalPause; c.Renewals() == renewals; pause = min(2*pause, lastRenewalPause) {
		if err := c.ask(ctx); err != nil {
			return err
		}
		if c.Renewals() != renewals {
			break
		}
		if !time.Now().Before(giveUp) {
			return errStale
		}
		select {
		case <-time.After(min(pause, time.Until(giveUp))):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// ask challenges a client that can answer, and waits until it has.
func (c *credentials) ask(ctx context.Context) error {
	challenge, able := c.Challenge()
	if !able {
		return nil
	}
	answered := c.challenge(challenge, nil)
	for range maxAnswerWaits {
		select {
		case <-answered:
			return nil
		case <-time.After(refreshCheck):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		signs := c.client.Signs()
		if !signs.Paused && !signs.Behind {
			break
		}
	}
	return errStale
}

// keepFresh renews each token that Culvert has verified when it expires.
func (c *credentials) keepFresh(ctx context.Context) error {
	for {
		var due <-chan time.Time
		renewals, expires := c.Renewals(), c.Expires()
		if !expires.IsZero() {
			due = time.After(time.Until(expires))
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-due:
		}
		if err := c.renew(ctx, renewals, refreshCheck); err != nil {
			return err
		}
	}
}
