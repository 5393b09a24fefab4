package upstream

import (
	"context"
	"errors"
	"slices"
	"time"

	"culvert/internal/buffer"
	"culvert/internal/kafka/wire"
	"culvert/internal/observe"
)

// run is the start of the lane's life, which goes on in read and ends in finish.
func (l *Lane) run() {
	conn, err := l.dial()
	if err != nil {
		l.finish(err)
		return
	}
	context.AfterFunc(l.ctx, func() {
		conn.Close()
		conn.Reader.Wake()
	})
	if l.purpose >= Fetch {
		conn.Reader.Ledger = l.pool.Responses
	}
	if err := l.login(conn); err != nil {
		l.finish(err)
		return
	}
	l.read()
}

func (l *Lane) finish(err error) {
	defer l.pool.running.Done()
	if l.end(err); l.conn != nil {
		l.conn.Close() // from here on it is certain which frames left
	}
	l.pool.Lock.Do(func() { l.bury(context.Cause(l.ctx)) })
}

// step returns the context for one step of opening the lane.
func (l *Lane) step() (context.Context, context.CancelFunc) {
	return wire.WithTimeout(l.ctx, l.pool.Timeout)
}

func (l *Lane) config() (config Config) {
	l.pool.Lock.Do(func() { config = l.pool.Config })
	return config
}

func (l *Lane) dial() (*wire.Conn, error) {
	config := l.config()
	ctx, cancel := l.step()
	defer cancel()
	socket, err := config.Dial(ctx, l.broker.Address)
	if err != nil {
		return nil, err
	}
	conn := wire.NewConn(socket, l.broker.Address, config.ClientID)
	conn.Reader.Stall = config.Timeout

	ctx, cancel = l.step()
	defer cancel()
	if err := conn.Handshake(ctx, config.Software); err != nil {
		conn.Close()
		return nil, err
	}
	conn.Versions = config.Topology.LearnVersions(l.broker, conn.Versions)
	return conn, nil
}

// login runs with nothing in flight, and opens the lane for requests.
func (l *Lane) login(conn *wire.Conn) error {
	var lifetime time.Duration
	began := time.Now()
	if login := l.config().Login; login != nil {
		ctx, cancel := l.step()
		defer cancel()
		var err error
		if lifetime, err = login(ctx, conn); err != nil {
			return err
		}
	}
	conn.Reader.Trusted = true
	l.pool.Lock.Do(func() {
		l.conn, l.open, l.heard, l.renewAt = conn, true, l.pool.Lock.Now(), time.Time{}
		if lifetime > 0 {
			l.renewAt, l.expiry = began.Add(lifetime/10*7), began.Add(lifetime)
		}
		l.release()
		l.pool.settled(true)
	})
	return nil
}

// read always watches the connection, so it sees an idle close at once. While
// the lane is idle it does so without a goroutine.
func (l *Lane) read() {
	for resume := l.read; ; {
		frame, err := l.conn.Reader.NextOrDoze(l.ctx, resume)
		if errors.Is(err, buffer.ErrDozing) {
			return
		}
		renew := false
		if err == nil {
			renew, err = l.receiveAll(frame)
		}
		if err == nil && renew {
			err = l.login(l.conn)
		}
		if err != nil {
			l.finish(err)
			return
		}
	}
}

// receiveAll takes a frame and those that came with it in one step, and reports
// whether the login is to be renewed now.
func (l *Lane) receiveAll(frame *buffer.Frame) (renew bool, err error) {
	l.pool.Lock.Enter()
	defer l.pool.Lock.Leave()
	for err = l.receive(frame); err == nil && l.conn.Reader.Buffered(); {
		if frame, err = l.conn.Reader.Next(l.ctx); err == nil {
			err = l.receive(frame)
		}
	}
	if err != nil {
		l.end(err)
	}
	l.open = len(l.flying) > 0 || !l.renewalDue()
	l.release()
	return !l.open, err
}

// bury removes the lane and reports its requests as lost, in their order.
func (l *Lane) bury(cause error) {
	p := l.pool
	p.lanes = slices.DeleteFunc(p.lanes, func(other *Lane) bool { return other == l })
	l.report(cause)
	stalled := errors.Is(cause, errSilent) || errors.Is(cause, buffer.ErrStalled)
	for _, r := range l.flying {
		r.Handler.Lost(Loss{Sent: r.end <= l.conn.Writer.Written(), Stalled: stalled, Err: cause})
	}
	for _, r := range l.held {
		r.Message.Release()
		r.Handler.Lost(Loss{Err: cause})
	}
	l.open, l.flying, l.held = false, nil, nil
	p.settled(l.conn != nil)
}

// report draws the conclusions from the lane's end.
func (l *Lane) report(cause error) {
	p, fault := l.pool, observe.Fault{Kind: observe.ConnectionLost, Broker: l.broker.Name(), Detail: cause.Error()}
	if l.open && !errors.Is(cause, errRetired) {
		l.broker.HungUp()
	}
	switch {
	case errors.Is(cause, ErrRefused):
		p.Fatal(cause)
		return
	case errors.Is(cause, errRetired), l.broker.Alive.Err() != nil && l.Load() == 0:
		return
	case errors.Is(cause, errDropped):
		fault.Kind = observe.IdleClose
	case l.open && l.broker.Alive.Err() == nil && !errors.Is(cause, errSilent) && l.closedAsIdle():
		fault.Kind, fault.Detail = observe.IdleClose, ""
	default:
		l.broker.Suspect()
	}
	p.Observer.Fault(fault)
}
