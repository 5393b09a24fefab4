package upstream

import (
	"errors"
	"time"

	"culvert/internal/clock"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/wire"
)

// keepEvery is the longest pause on an Only lane. Brokers tell their idle limit
// only to an administrator, and something on the way may have a shorter one.
const keepEvery = 20 * time.Second

// surplusFor is how long a lane that no request may need stays open.
const surplusFor = 5 * time.Second

// errNotLoggedIn stands for an empty list of brokers, which is all that Metadata
// can say about a login that is not complete.
var errNotLoggedIn = errors.New("the broker does not take the login to be complete")

// Adopt makes a lane of a connection on which the client has logged in. Like any
// other, it opens once its broker has shown that it belongs to the cluster. It is
// never renewed and never given up, and it calls ended when it closes.
func (p *Pool) Adopt(broker *topology.Broker, conn *wire.Conn, ended func(error)) *Lane {
	l := newLane(p, broker, Only)
	l.ended = ended
	p.takeOver(l, conn, 0, 0)
	return l
}

// Inherit makes an ordinary lane of such a connection, whose login began then. It
// is closed if it finds no use.
func (p *Pool) Inherit(broker *topology.Broker, conn *wire.Conn, began clock.Instant, lifetime time.Duration) {
	broker = p.config.Topology.Snapshot().Identify(broker)
	if p.Existing(broker.ID, Main) != nil {
		conn.Close()
		return
	}
	l := newLane(p, broker, Main)
	l.spare, p.choice.nextRace = true, p.now().Add(RaceAfter)
	p.takeOver(l, conn, began, lifetime)
	l.watch()
}

func (p *Pool) takeOver(l *Lane, conn *wire.Conn, began clock.Instant, lifetime time.Duration) {
	l.state, p.lanes = checking, append(p.lanes, l)
	p.running.Add(1)
	go l.runAdopted(conn, began, lifetime)
}

func (l *Lane) runAdopted(conn *wire.Conn, began clock.Instant, lifetime time.Duration) {
	l.own(conn)
	ctx, cancel := l.withTimeout(wire.LoginTime)
	err := l.checkCluster(ctx, conn)
	cancel()
	if err != nil {
		l.close(err)
		return
	}
	if l.purpose == Only {
		l.pool.config.Lock.Do(l.identify)
	}
	l.open(conn, began, lifetime)
	l.read()
}

// identify reports which broker the lane has reached, now that its Metadata has told.
func (l *Lane) identify() {
	l.broker = l.pool.config.Topology.Snapshot().Identify(l.broker)
	l.pool.config.Observer.SetBroker(l.broker.Name())
}

// KeepAlive pings a lane that could otherwise be closed as idle, and returns
// when to call it again. The answer may take as long as any other.
func (l *Lane) KeepAlive(limit time.Duration) (again clock.Instant) {
	now := l.pool.now()
	pause := min(keepEvery, l.pool.config.Topology.IdleLimit(now)/3)
	if due := l.heard.Add(pause); now.Before(due) {
		return due
	}
	if l.isOpen() && l.Load() == 0 {
		r := l.newPing()
		r.Limit, r.Need = limit, Needed
		l.write(r)
	}
	return now.Add(pause)
}
