package auth

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"culvert/internal/kafka/wire"
)

// headStart is how long one broker has before the next is dialled as well.
const headStart = 250 * time.Millisecond

// Client is how a client describes itself, which the witness repeats.
type Client struct {
	ID       string
	Software wire.Software
}

// open begins an exchange with the first broker to answer a handshake. With
// previous, the broker is made to see a re-authentication where it still can.
func (l *Logins) open(ctx context.Context, client Client, mechanism string, previous *Credential) (*exchange, error) {
	type attempt struct {
		exchange *exchange
		err      error
	}
	var (
		brokers  = l.cluster.Snapshot().Candidates(rand.Uint32())
		attempts = make(chan attempt)
		running  int
		err      = errors.New("all brokers are down")
	)
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		for range running {
			(<-attempts).exchange.close()
		}
	}()
	for len(brokers) > 0 || running > 0 {
		var next <-chan time.Time
		if len(brokers) > 0 {
			broker := brokers[0]
			brokers, running, next = brokers[1:], running+1, time.After(headStart)
			go func() {
				x, err := l.openAt(ctx, broker.Address, client, mechanism, previous)
				if err != nil && ctx.Err() == nil {
					broker.Suspect()
				}
				attempts <- attempt{x, err}
			}()
		}
		select {
		case result := <-attempts:
			if running, err = running-1, result.err; err == nil {
				return result.exchange, nil
			}
		case <-next:
		}
	}
	return nil, fmt.Errorf("no broker could check the login: %w", err)
}

func (l *Logins) openAt(ctx context.Context, address string, client Client, mechanism string, previous *Credential) (*exchange, error) {
	step, cancel := l.withTimeout(ctx)
	defer cancel()
	socket, err := l.cluster.Dial(step, address)
	if err != nil {
		return nil, err
	}
	x := &exchange{mechanism: mechanism, witness: wire.NewConn(socket, address, client.ID)}
	if err = x.witness.Handshake(step, client.Software); err == nil && previous != nil {
		var lifetime time.Duration
		lifetime, err = previous.Login(step, x.witness)
		if x.renews = lifetime > 0; !x.renews && (err == nil || IsRefusal(err)) {
			x.close()
			return l.openAt(ctx, address, client, mechanism, nil)
		}
	}
	if err == nil {
		x.offer, err = handshake(step, x.witness, mechanism)
	}
	if err != nil {
		x.close()
		return nil, err
	}
	return x, nil
}

func (l *Logins) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return wire.WithTimeout(ctx, l.cluster.Timeout)
}
