package upstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"culvert/internal/buffer"
	"culvert/internal/kafka/wire"
	"culvert/internal/observe"
)

// run is the lane's goroutine, from the dial to the report of what was lost.
func (l *Lane) run() {
	conn, err := l.dial()
	if err == nil {
		defer context.AfterFunc(l.ctx, conn.Close)()
		err = l.serve(conn)
		l.end(err)
		conn.Close() // from here on it is certain which frames left
	}
	l.end(err)
	l.pool.Lock.Do(func() { l.bury(context.Cause(l.ctx)) })
}

// step returns the context for one step of opening the lane.
func (l *Lane) step() (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(l.ctx, l.pool.Timeout, fmt.Errorf("no answer within %v", l.pool.Timeout))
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
	config.Topology.LearnVersions(l.broker, conn.Versions)
	return conn, nil
}

func (l *Lane) serve(conn *wire.Conn) error {
	if l.purpose >= Fetch {
		conn.Reader.Share = l.pool.Responses
	}
	for {
		if err := l.login(conn); err != nil {
			return err
		}
		if err := l.readUntilRenewal(conn.Reader); err != nil {
			return err
		}
	}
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

// readUntilRenewal always has a read pending, so it sees an idle close at once.
func (l *Lane) readUntilRenewal(reader *buffer.Reader) error {
	lock := l.pool.Lock
	for open := true; open; {
		frame, err := reader.Next(l.ctx)
		if err != nil {
			return err
		}
		lock.Enter()
		for err = l.receive(frame); err == nil && reader.Buffered(); {
			if frame, err = reader.Next(l.ctx); err == nil {
				err = l.receive(frame)
			}
		}
		if err != nil {
			l.end(err)
		}
		l.open = len(l.flying) > 0 || !l.renewalDue()
		l.release()
		open = l.open
		lock.Leave()
		if err != nil {
			return err
		}
	}
	return nil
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
