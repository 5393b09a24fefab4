package kafkatest

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/memnet"
)

const (
	// ClientIP is where clients connect from.
	ClientIP = "10.3.0.1"
	// DefaultClientID is a client's id until a test changes it.
	DefaultClientID = "tester"

	patience = 10 * time.Minute
)

// Client is one connection. It sends each request in the version that the
// request has, never retries, and never dials again. One goroutine may send
// while another receives. The methods that return no error end the test when
// they fail, so they are for the test's own goroutine.
type Client struct {
	Conn net.Conn
	// ID is the client id of the requests still to be sent.
	ID string

	t *testing.T
	// hidesHosts and hidesIDs say what of the real brokers must not reach it.
	hidesHosts, hidesIDs bool

	mu      sync.Mutex
	sent    int32
	pending []pending
}

type pending struct {
	correlation int32
	request     kmsg.Request
}

// Connect connects straight to the broker, for comparison with a client of Culvert.
func (b *Broker) Connect() *Client { return b.cluster.connect(b.Address(), false) }

func (c *Cluster) connect(address string, proxied bool) *Client {
	c.t.Helper()
	conn, err := c.Net.From(ClientIP)(c.t.Context(), address)
	c.must(err)
	client := &Client{Conn: conn, ID: DefaultClientID, t: c.t, hidesHosts: proxied, hidesIDs: proxied}
	c.t.Cleanup(client.Close)
	return client
}

// Link returns the connection as the network sees it.
func (c *Client) Link() *memnet.Link { return memnet.LinkOf(c.Conn) }

// Close closes the connection. The end of the test does so too.
func (c *Client) Close() { _ = c.Conn.Close() }

// Do sends a request and receives the next answer.
func (c *Client) Do(request kmsg.Request) kmsg.Response {
	c.t.Helper()
	c.Send(request)
	return c.Receive()
}

// Ask is [Client.Do] with the type of the answer spelled out.
func Ask[R kmsg.Response](c *Client, request kmsg.Request) R {
	c.t.Helper()
	return c.Do(request).(R)
}

// Send pipelines requests in one write.
func (c *Client) Send(requests ...kmsg.Request) {
	c.t.Helper()
	if err := c.TrySend(requests...); err != nil {
		c.t.Fatal(err)
	}
}

// Receive returns the answer to the oldest request that is due one.
func (c *Client) Receive() kmsg.Response {
	c.t.Helper()
	response, err := c.TryReceive()
	if err != nil {
		c.t.Fatal(err)
	}
	return response
}

// TryDo is [Client.Do] for a caller that expects a failure or is on another goroutine.
func (c *Client) TryDo(request kmsg.Request) (kmsg.Response, error) {
	if err := c.TrySend(request); err != nil {
		return nil, err
	}
	return c.TryReceive()
}

// TrySend is [Client.Send], likewise.
func (c *Client) TrySend(requests ...kmsg.Request) error {
	var frames []byte
	c.mu.Lock()
	for _, request := range requests {
		c.sent++
		frames = append(frames, Encode(c.ID, c.sent, request)...)
		if answered(request) {
			c.pending = append(c.pending, pending{c.sent, request})
		}
	}
	c.mu.Unlock()
	_ = c.Conn.SetWriteDeadline(time.Now().Add(patience))
	_, err := c.Conn.Write(frames)
	return err
}

// TryReceive is [Client.Receive], likewise. An answer that is malformed, out of
// order or names a real broker fails the test whatever the caller does.
func (c *Client) TryReceive() (kmsg.Response, error) {
	c.t.Helper()
	_ = c.Conn.SetReadDeadline(time.Now().Add(patience))
	frame, err := readFrame(c.Conn)
	if err != nil {
		return nil, fmt.Errorf("no answer: %w", err)
	}
	response, err := c.accept(frame)
	if err != nil {
		c.t.Error(err)
	}
	return response, err
}

func (c *Client) accept(frame []byte) (kmsg.Response, error) {
	c.mu.Lock()
	if len(c.pending) == 0 {
		c.mu.Unlock()
		return nil, errors.New("got an answer when none was due")
	}
	oldest := c.pending[0]
	c.pending = c.pending[1:]
	c.mu.Unlock()

	response, err := decodeExactly(frame, oldest.correlation, oldest.request)
	if err == nil && c.hidesHosts {
		err = findRealBroker(frame, response, c.hidesIDs)
	}
	return response, err
}

// ClosedWithin reports whether the peer closes the connection in time, and
// fails the test if it sends anything first.
func (c *Client) ClosedWithin(d time.Duration) bool {
	c.t.Helper()
	_ = c.Conn.SetReadDeadline(time.Now().Add(d))
	n, err := io.Copy(io.Discard, c.Conn)
	if n > 0 {
		c.t.Errorf("got %d bytes when none were due", n)
	}
	return !errors.Is(err, os.ErrDeadlineExceeded)
}

// Versions asks for the range of every API, by key.
func (c *Client) Versions() map[kmsg.Key]kmsg.ApiVersionsResponseApiKey {
	c.t.Helper()
	ranges := map[kmsg.Key]kmsg.ApiVersionsResponseApiKey{}
	for _, key := range Ask[*kmsg.ApiVersionsResponse](c, kmsg.NewPtrApiVersionsRequest()).ApiKeys {
		ranges[kmsg.Key(key.ApiKey)] = key
	}
	return ranges
}

// V sets a request's version and returns the request.
func V[R kmsg.Request](version int16, request R) R {
	request.SetVersion(version)
	return request
}
