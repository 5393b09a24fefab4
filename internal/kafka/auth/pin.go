package auth

import (
	"fmt"
	"time"

	"culvert/internal/clock"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/wire"
)

// Client is who asks to log in.
type Client struct {
	wire.Identity
	// Pinnable tells that the client opens a connection for each broker, and that
	// Culvert can tell which. One lane is then all that a connection needs.
	Pinnable bool
	// Meant is the broker that this connection is for, or topology.NoBroker.
	Meant int32
}

// progress is how far a login has got that ends with the client pinned.
type progress uint8

const (
	underWay progress = iota
	// Kafka does not mark the last message of a login. Only whether the broker
	// serves a request shows that one by an unknown mechanism has ended.
	perhapsOver
	over
)

// opaqueProgress reads what it can from an answer without an error.
func (x *exchange) opaqueProgress(answer []byte) progress {
	switch {
	case x.lifetime > 0, x.mechanism == GSSAPI && len(answer) == 0:
		return over
	case x.mechanism == GSSAPI:
		return underWay
	}
	return perhapsOver
}

// weigh keeps a refusal from the client if it may be due to Culvert's choice of
// witness. A Kerberos ticket is for one broker, and an MSK IAM signature or any
// other login that Culvert cannot read may be too.
func (x *exchange) weigh(err error) error {
	if IsRefusal(err) && isOpaque(x.mechanism) && x.client.Meant != topology.NoBroker && x.client.Meant != x.broker.ID {
		return fmt.Errorf("%s, which may not be broker %d, said: %s", x.broker.Address, x.client.Meant, err.Error())
	}
	return err
}

// Over reports whether a broker has accepted a login that cannot be replayed.
// The caller must then call Pin.
func (g *Gate) Over() bool { return g.exchange != nil && g.exchange.progress == over }

// PerhapsOver reports whether Pin may be called, to find that out.
func (g *Gate) PerhapsOver() bool { return g.exchange != nil && g.exchange.progress != underWay }

// Witness is the connection on which a client has logged in.
type Witness struct {
	Conn   *wire.Conn
	Broker *topology.Broker
	// Lifetime is that of the session, from Began on. It is zero if there is no end.
	Lifetime time.Duration
	Began    clock.Instant
}

// Pin opens the gate, and hands over the witness. The caller must serve the
// client nothing until the broker has answered a request there. From then on
// that broker judges the client's session, renewals included.
func (g *Gate) Pin() Witness {
	x := g.exchange
	g.exchange = nil
	g.session.Store(&session{mechanism: x.mechanism, user: x.user})
	return x.asWitness()
}

func (x *exchange) asWitness() Witness {
	return Witness{Conn: x.witness, Broker: x.broker, Lifetime: x.lifetime, Began: clock.At(x.sent)}
}
