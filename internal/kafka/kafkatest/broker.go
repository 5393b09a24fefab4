package kafkatest

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/memnet"
)

// Broker is one broker of a Cluster. Like Kafka, it serves one request at a
// time on each connection, and closes a connection without a word when the idle
// limit passes, even while a request is parked on it.
type Broker struct {
	ID int32

	cluster    *Cluster
	door       *door
	idleCloses atomic.Int64

	machines int          // how many IP addresses it has had
	listener net.Listener // nil while stopped
	conns    map[net.Conn]func()
}

func (c *Cluster) startBroker(d *door) *Broker {
	b := &Broker{ID: d.id, cluster: c, door: d, conns: map[net.Conn]func(){}}
	c.Brokers = append(c.Brokers, b)
	b.Renumber()
	return b
}

func (b *Broker) String() string { return fmt.Sprint("broker ", b.ID) }

// Address returns the host:port that the broker advertises.
func (b *Broker) Address() string { return b.door.String() }

// Endpoint returns the broker's place on the network, where faults are set.
func (b *Broker) Endpoint() *memnet.Endpoint { return b.cluster.Net.At(b.Address()) }

// IdleCloses counts the connections that the broker has closed for being idle.
func (b *Broker) IdleCloses() int { return int(b.idleCloses.Load()) }

// Stop kills the broker's process. It stays in the metadata and keeps what it leads.
func (b *Broker) Stop() {
	b.cluster.mu.Lock()
	defer b.cluster.mu.Unlock()
	if b.listener != nil {
		_ = b.listener.Close()
		b.listener = nil
	}
	for _, hangUp := range b.conns {
		hangUp()
	}
}

// Start brings a stopped broker back.
func (b *Broker) Start() {
	c := b.cluster
	listener, err := c.Net.Listen(b.Address())
	c.must(err)
	c.mu.Lock()
	defer c.mu.Unlock()
	b.listener = listener
	c.serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			c.serving.Go(func() { b.serve(listener, conn) })
		}
	})
}

// Renumber restarts the broker under the same name at another IP address. It
// listens there before it hangs up, so that no dial finds it down in between.
func (b *Broker) Renumber() {
	b.cluster.mu.Lock()
	old, conns := b.listener, slices.Collect(maps.Values(b.conns))
	b.cluster.mu.Unlock()
	b.machines++
	b.cluster.Net.SetName(b.door.host(), fmt.Sprintf("10.1.%d.%d", b.ID, b.machines%256))
	b.Start()
	if old != nil {
		_ = old.Close()
	}
	for _, hangUp := range conns {
		hangUp()
	}
}

// Relocate restarts the broker under the same id with another name and IP address.
func (b *Broker) Relocate() {
	b.door.moves.Add(1)
	b.Renumber()
}

func (b *Broker) serve(from net.Listener, conn net.Conn) {
	c, node := b.cluster, b.door.enter()
	hangUp := func() { _, _ = conn.Close(), node.Close() }
	defer hangUp()

	c.mu.Lock()
	running := b.listener == from
	b.conns[conn] = hangUp
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(b.conns, conn)
	}()

	watched := &idleConn{Conn: conn, limit: c.IdleLimit, timer: time.AfterFunc(c.IdleLimit(), func() {
		b.idleCloses.Add(1)
		hangUp()
	})}
	defer watched.timer.Stop()

	for running {
		frame, err := readFrame(watched)
		if err != nil {
			return
		}
		call := &Call{Broker: b, At: time.Now(), Link: memnet.LinkOf(conn), node: node}
		correlation, err := call.decode(frame)
		if err != nil {
			c.t.Errorf("%v got a request that it cannot read: %v", b, err)
			return
		}
		if response := c.handle(call); answered(call.Request) {
			running = response != nil && watched.send(encodeResponse(correlation, response))
		}
	}
}

// idleConn restarts an idle timer whenever bytes move.
type idleConn struct {
	net.Conn
	timer *time.Timer
	limit func() time.Duration
}

// touch reports false if the timer has fired already.
func (c *idleConn) touch() bool { return c.timer.Stop() && !c.timer.Reset(c.limit()) }

func (c *idleConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 && !c.touch() {
		return 0, net.ErrClosed
	}
	return n, err
}

func (c *idleConn) send(frame []byte) bool {
	for len(frame) > 0 {
		_ = c.SetWriteDeadline(time.Now().Add(c.limit() / 4))
		n, err := c.Write(frame)
		if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) || n > 0 && !c.touch() {
			return false
		}
		frame = frame[n:]
	}
	return true
}

// describeIdleLimit adds connections.max.idle.ms, which kfake lacks, to a broker's description.
func (b *Broker) describeIdleLimit(response *kmsg.DescribeConfigsResponse) {
	for i, resource := range response.Resources {
		if resource.ResourceType == kmsg.ConfigResourceTypeBroker && resource.ResourceName != "" && resource.ErrorCode == 0 {
			config := kmsg.NewDescribeConfigsResponseResourceConfig()
			config.Name = "connections.max.idle.ms"
			config.Value = new(strconv.FormatInt(b.cluster.IdleLimit().Milliseconds(), 10))
			response.Resources[i].Configs = append(response.Resources[i].Configs, config)
		}
	}
}
