package upstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/buffer"
	"culvert/internal/clock"
	"culvert/internal/kafka/wire"
	"culvert/internal/observe"
)

// checkClientID marks the request with which a lane checks its broker's cluster.
const checkClientID = "culvert-check"

// lengthyBytes is the size of an answer that takes some milliseconds to decode.
const lengthyBytes = 256 << 10

// run is the start of the lane's life, which goes on in read and ends in close.
func (l *Lane) run(as wire.Identity) {
	conn, err := l.dial(as)
	if err == nil {
		l.own(conn)
		err = l.prepare(conn)
	}
	if err != nil {
		l.close(err)
		return
	}
	l.read()
}

func (l *Lane) dial(as wire.Identity) (*wire.Conn, error) {
	config := &l.pool.config
	if l.life.Ended() {
		return nil, l.life.Cause()
	}
	ctx, cancel := l.withTimeout(max(config.Timeout, wire.LoginTime))
	defer cancel()
	conn, err := wire.ConnectTo(ctx, config.Dial, l.broker.Address, as, l.expectedNode())
	if err != nil && ctx.Err() != nil {
		return nil, fmt.Errorf("%w: %w", errSilent, err)
	} else if err != nil {
		return nil, err
	}
	config.Lock.Do(func() { l.state, l.pool.dialTook = checking, l.pool.now().Sub(l.heard) })
	return conn, nil
}

// expectedNode returns the lane's broker if that can confirm who it is, which spares
// it a request for each lane of a crowd. A stranger that wants a login would seem to
// confirm anything, so Metadata must have been read from the address a moment ago.
func (l *Lane) expectedNode() wire.Node {
	_, newest, _ := wire.Range(l.broker.Versions, kmsg.ApiVersions.Int16())
	clusterID := l.pool.config.Topology.Snapshot().ClusterID
	if newest < wire.NamesNodeFrom || !l.broker.Listed() || !l.broker.CheckedLately(clock.Now()) || clusterID == "" {
		return wire.Node{}
	}
	return wire.Node{ClusterID: clusterID, ID: l.broker.ID}
}

// own ties a connection's life to the lane's.
func (l *Lane) own(conn *wire.Conn) {
	l.onEnd.Start(&l.life, func() { go conn.Close() })
	conn.Versions = l.pool.config.Topology.LearnVersions(l.broker, conn.Versions)
}

// prepare logs in, with nothing in flight, and opens the lane for requests.
func (l *Lane) prepare(conn *wire.Conn) error {
	ctx, cancel := l.withTimeout(wire.LoginTime)
	defer cancel()
	began := clock.Now()
	lifetime, err := l.pool.config.Client.Login(ctx, conn)
	if err == nil && l.conn == nil {
		err = l.checkCluster(ctx, conn)
	}
	if err == nil {
		l.open(conn, began, lifetime)
	}
	return err
}

// open lets requests leave, under a login that began then.
func (l *Lane) open(conn *wire.Conn, began clock.Instant, lifetime time.Duration) {
	conn.Reader.Trusted, conn.Reader.Ledger = true, l.pool.config.Responses
	if l.purpose < Fetch {
		conn.Reader.Swell = wire.Swell
	} else if l.pool.config.Splices {
		conn.Reader.Skim = l.skim
	}
	l.pool.config.Lock.Do(func() {
		l.conn, l.state, l.heard, l.renewAt = conn, open, l.pool.now(), 0
		if lifetime > 0 {
			l.renewAt, l.expiry = began.Add(lifetime/10*7), began.Add(lifetime)
		}
		l.sendHeld()
		l.pool.settled(true)
	})
}

// checkCluster makes sure that the broker belongs to the cluster of the client's
// other lanes. Whoever listens at its address now may be a stranger.
func (l *Lane) checkCluster(ctx context.Context, conn *wire.Conn) (err error) {
	id := conn.ClusterID
	if id == "" {
		id, err = l.askCluster(ctx, conn)
	}
	if err == nil {
		l.pool.config.Lock.Do(func() { err = l.pool.joinEra(id) })
	}
	return err
}

func (l *Lane) askCluster(ctx context.Context, conn *wire.Conn) (id string, err error) {
	defer func(clients string) { conn.ClientID = clients }(conn.ClientID)
	conn.ClientID = checkClientID
	brokers, err := conn.Brokers(ctx)
	switch {
	case err != nil:
		return "", err
	case l.purpose == Only && len(brokers.Brokers) == 0:
		return "", errNotLoggedIn
	}
	err = l.pool.config.Topology.LearnMetadata(l.broker.ID, brokers)
	if err == nil {
		l.broker.NoteCheck(clock.Now())
	}
	return wire.Text(brokers.ClusterID), err
}

// read always watches the connection, so it sees an idle close at once.
func (l *Lane) read() { l.conn.Reader.Serve(&l.life, l.receiveAll, l.afterReading) }

// errRenew interrupts reading for a new login.
var errRenew = errors.New("the login is to be renewed")

func (l *Lane) afterReading(err error) {
	if errors.Is(err, errRenew) {
		err = l.prepare(l.conn)
	}
	if err != nil {
		l.close(err)
		return
	}
	l.read()
}

// skim leaves the records of an arriving answer in the kernel.
func (l *Lane) skim(arriving *buffer.Frame) {
	var due *Request
	l.pool.config.Lock.EnterFrom(l.conn.Reader)
	if len(l.flying) > 0 {
		due = l.flying[0]
	}
	l.pool.config.Lock.Leave()
	if due != nil {
		wire.SkimResponse(arriving, due.API, due.correlation)
	}
}

// receiveAll takes a frame and those that came with it in one step.
func (l *Lane) receiveAll(frame *buffer.Frame) (err error) {
	l.pool.config.Lock.EnterFrom(l.conn.Reader)
	defer l.pool.config.Lock.Leave()
	if l.conn.Reader.Swell > 0 && frame.Len() >= lengthyBytes {
		l.pool.config.Lock.Lengthy()
	}
	for err = l.receive(frame); err == nil && l.conn.Reader.Buffered(); {
		frame, err = l.conn.Reader.Next(&l.life)
		if err == nil {
			err = l.receive(frame)
		}
	}
	if err != nil {
		l.cancel(err)
	}
	if len(l.flying) == 0 && l.renewalDue() {
		l.state = renewing
	}
	l.sendHeld()
	if err == nil && l.state == renewing {
		return errRenew
	}
	return err
}

// close frees the lane, and reports its requests as lost.
func (l *Lane) close(err error) {
	p := l.pool
	defer p.running.Done()
	l.cancel(err)
	l.onBrokerGone.Stop()
	if l.conn != nil {
		l.conn.Close() // From here on it is certain which frames left.
	}
	p.config.Lock.Do(func() {
		cause := l.life.Cause()
		p.lanes = slices.DeleteFunc(p.lanes, func(other *Lane) bool { return other == l })
		l.report(cause)
		l.failRequests(cause)
		l.state = closed
		if l.ended != nil {
			l.ended(cause)
		}
		p.settled(l.conn != nil)
	})
}

func (l *Lane) failRequests(cause error) {
	silence := errors.Is(cause, errSilent) || errors.Is(cause, errDropped)
	for _, r := range l.flying {
		r.Handler.Lost(Loss{Sent: r.end <= l.conn.Writer.Written(), Silence: silence, Err: cause})
	}
	l.flying = nil
	l.returnHeld(Loss{Silence: silence, Err: cause})
}

// returnHeld gives back the requests that have not left.
func (l *Lane) returnHeld(loss Loss) {
	held := l.held
	l.held = nil
	for _, r := range held {
		r.Message.Release()
		r.Handler.Lost(loss)
	}
}

// report draws the conclusions from the lane's end.
func (l *Lane) report(cause error) {
	fault := observe.Fault{Kind: observe.ConnectionLost, Broker: l.broker.Name(), Detail: cause.Error()}
	byBroker := l.state == open && !errors.Is(cause, errRetired) && !errors.Is(cause, errSilent)
	if byBroker {
		l.broker.HungUp()
	}
	switch {
	case errors.Is(cause, ErrBarred):
		l.pool.bar(cause)
		return
	case errors.Is(cause, errRetired), l.broker.Alive.Ended() && l.Load() == 0:
		return
	case errors.Is(cause, errDropped):
		fault.Kind = observe.IdleClose
	case byBroker && !l.broker.Alive.Ended():
		l.learnIdleLimit()
		if l.carriesNothing() {
			fault.Kind, fault.Detail = observe.IdleClose, ""
		}
	}
	if fault.Kind == observe.ConnectionLost {
		l.broker.Suspect()
	}
	l.pool.config.Observer.Fault(fault)
}
