package observe

import (
	"slices"
	"sort"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"culvert/internal/memory"
)

// maxTopics bounds the topics remembered for one client.
const maxTopics = 256

// Client gathers the reports of one connection. It copies the strings that it
// keeps, so they may point into a frame, and repeating a value costs nothing.
type Client struct {
	listener  *Listener
	serial    uint64
	source    string
	connected time.Time

	bytesIn, bytesOut atomic.Uint64
	requests          atomic.Uint64
	keepAlive         atomic.Int64
	writeRefused      atomic.Bool

	mu                      sync.Mutex // guards the fields below
	id, software, principal shared
	view, viewReason        shared
	broker                  shared
	account                 *memory.Account
	countedIn, countedOut   uint64   // The usage metrics have so many of the bytes.
	topics                  []shared // sorted
	roles                   map[Handle]Role
	moreTopics, moreRoles   bool
	errors, absorbed        uint64
	troubles                []Trouble // oldest first
}

// SetID records the name that the client gives itself.
func (c *Client) SetID(id string) {
	c.set(&c.id, id)
}

// SetSoftware records the client's library and version.
func (c *Client) SetSoftware(software string) {
	c.set(&c.software, software)
}

// SetPrincipal records who the client logged in as.
func (c *Client) SetPrincipal(principal string) {
	c.set(&c.principal, principal)
}

// SetView records which view of the brokers a Kafka client is given, in a word
// or two, and the reason for that choice.
func (c *Client) SetView(view, reason string) {
	c.set(&c.view, view)
	c.set(&c.viewReason, reason)
}

// SetBroker records the Broker.ID of the one broker that the connection is relayed to.
func (c *Client) SetBroker(id string) {
	c.set(&c.broker, id)
}

// Broker returns what SetBroker was given.
func (c *Client) Broker() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.broker.String()
}

// SetAccount records where the connection's memory is counted.
func (c *Client) SetAccount(account *memory.Account) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.account = account
}

func (c *Client) set(field *shared, value string) {
	value = Shorten(value)
	c.mu.Lock()
	defer c.mu.Unlock()
	if field.String() != value {
		*field = share(value)
	}
}

// SetKeepAlive records the keep-alive interval in force for the connection.
func (c *Client) SetKeepAlive(interval time.Duration) {
	c.keepAlive.Store(int64(interval))
}

// Topic records that the client uses a topic. The first 256 are remembered.
func (c *Client) Topic(name string) {
	if name == "" {
		return
	}
	name = Shorten(name)
	c.mu.Lock()
	defer c.mu.Unlock()
	i := sort.Search(len(c.topics), func(i int) bool { return c.topics[i].String() >= name })
	switch {
	case i < len(c.topics) && c.topics[i].String() == name:
	case len(c.topics) == maxTopics:
		c.moreTopics = true
	default:
		// The clone keeps name from escaping, so a caller's string(bytes) stays on its stack.
		c.topics = slices.Insert(c.topics, i, share(strings.Clone(name)))
	}
}

// Bytes counts bytes read from the client and bytes written to it.
func (c *Client) Bytes(in, out int) {
	if in > 0 {
		c.bytesIn.Add(uint64(in))
	}
	if out > 0 {
		c.bytesOut.Add(uint64(out))
	}
}

// Close records the end of the connection. It may be called twice.
func (c *Client) Close() {
	wasOpen := c.listener.disconnect(c)
	if !wasOpen {
		return
	}
	if u := c.listener.usage.Load(); u != nil {
		u.addBytes(c)
	}
	c.mu.Lock()
	c.account = nil
	broker, troubled := c.broker.String(), len(c.troubles) > 0
	c.mu.Unlock()
	// A client may give up on its broker before Culvert has anything to tell it.
	isDown := func(b Broker) bool { return b.ID == broker && !b.Up }
	if broker != "" && slices.ContainsFunc(c.listener.State().Brokers, isDown) {
		c.mu.Lock()
		c.suffer(Trouble{Kind: FaultTrouble, Fault: Surfaced, Broker: broker, Detail: "the connection ended while its broker was down"})
		c.mu.Unlock()
	} else if !troubled {
		return
	}
	status := c.status()
	status.Left = time.Now()
	c.listener.remember(status)
}
