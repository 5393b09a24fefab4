package kafkatest

import (
	"fmt"
	"net"
	"sync"
	"sync/atomic"
)

const (
	brokerDomain = ".cluster.internal"
	brokerPort   = 29092
)

// door is the listener of one kfake node. Only this package can connect to it,
// and its address is the one that the node advertises.
type door struct {
	id      int32
	moves   atomic.Int32
	arrival chan net.Conn
	closed  chan struct{}
	closing sync.Once
}

func newDoor(id int32) *door {
	return &door{id: id, arrival: make(chan net.Conn), closed: make(chan struct{})}
}

func (d *door) enter() net.Conn {
	ours, theirs := net.Pipe()
	select {
	case d.arrival <- theirs:
	case <-d.closed:
		_ = theirs.Close()
	}
	return ours
}

func (d *door) Accept() (net.Conn, error) {
	select {
	case conn := <-d.arrival:
		return conn, nil
	case <-d.closed:
		return nil, net.ErrClosed
	}
}

func (d *door) Close() error {
	d.closing.Do(func() { close(d.closed) })
	return nil
}

func (d *door) host() string {
	return fmt.Sprintf("broker-%d-%c%s", d.id, 'a'+d.moves.Load()%26, brokerDomain)
}

func (d *door) Addr() net.Addr  { return d }
func (d *door) Network() string { return "tcp" }
func (d *door) String() string  { return fmt.Sprintf("%s:%d", d.host(), brokerPort) }
