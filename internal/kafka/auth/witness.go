package auth

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"culvert/internal/clock"
	"culvert/internal/extra"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/wire"
)

// headStart is how long one broker has before the next is dialled as well.
const headStart = 250 * time.Millisecond

// witnesses returns the brokers that may check a login, best first. One that may
// pin its client goes to the broker that the client means. Culvert learns of
// brokers only behind a login, so while it has no such news, any has to do.
func (l *Logins) witnesses(client Client, mechanism string) []*topology.Broker {
	brokers := l.cluster.Snapshot()
	switch meant := brokers.Broker(client.Meant); {
	case !client.Pinnable, mechanism == Plain, mechanism == OAuthBearer, meant == nil:
	case meant.Health.Down() && (l.options.replays(mechanism) || !brokers.ListedUp()):
	default:
		return []*topology.Broker{meant}
	}
	if !isOpaque(mechanism) {
		// The witness may stay as a lane, so it had best be at the broker that will be needed.
		all := brokers.Hopefuls(rand.Uint32())
		if i := slices.IndexFunc(all, func(b *topology.Broker) bool { return b.Listed() && b.ID == client.Meant }); i > 0 {
			all[0], all[i] = all[i], all[0]
		}
		return all
	}
	// A ticket or a signature may be for one broker, so a client that tries again must get to each.
	all := brokers.Hopefuls(0)
	first := int(l.turns.Add(1)) % max(len(all), 1)
	return slices.Concat(all[first:], all[:first])
}

// open begins an exchange with the first broker to answer a handshake. With
// previous, the broker is made to see a re-authentication where it still can.
func (l *Logins) open(ctx context.Context, client Client, mechanism string, previous *Credential) (*exchange, error) {
	attempt := func(ctx context.Context, broker *topology.Broker) (*exchange, error) {
		x, err := l.openAt(ctx, broker.Address, client.Identity, mechanism, previous)
		if err == nil {
			x.broker, x.client = broker, client
			broker.Heard(clock.Now())
		} else if ctx.Err() == nil {
			broker.Suspect()
		}
		return x, err
	}
	x, err := extra.Race(ctx, l.cluster.Extra, l.witnesses(client, mechanism), headStart, attempt, (*exchange).close)
	if err != nil {
		return nil, fmt.Errorf("no broker could check the login: %w", err)
	}
	return x, nil
}

func (l *Logins) openAt(ctx context.Context, address string, client wire.Identity, mechanism string, previous *Credential) (*exchange, error) {
	step, cancel := wire.WithTimeout(ctx, wire.LoginTime)
	defer cancel()
	witness, err := wire.Connect(step, l.cluster.Dial, address, client)
	if err != nil {
		return nil, err
	}
	x := &exchange{mechanism: mechanism, witness: witness}
	if previous != nil {
		var lifetime time.Duration
		lifetime, err = previous.Login(step, witness)
		x.renews = lifetime > 0
		if !x.renews && (err == nil || IsRefusal(err)) {
			x.close()
			return l.openAt(ctx, address, client, mechanism, nil)
		}
	}
	if err == nil {
		x.offer, err = handshake(step, witness, mechanism)
	}
	if err != nil {
		x.close()
		return nil, err
	}
	return x, nil
}
