package kafkatest

import (
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/memnet"
)

// AnyKey makes [Cluster.Intercept] apply to every API.
const AnyKey kmsg.Key = -1

// Call is a request that reached a broker whole.
type Call struct {
	Broker   *Broker
	At       time.Time
	Link     *memnet.Link
	ClientID string
	Request  kmsg.Request

	node net.Conn
	rest []*interceptor // those still to see the call, the next one last
}

type interceptor struct {
	key    kmsg.Key
	handle func(*Call) kmsg.Response
}

// Calls returns the requests with any of the given keys, or all of them, in
// order of arrival.
func (c *Cluster) Calls(keys ...kmsg.Key) []*Call {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.calls), func(call *Call) bool {
		return len(keys) > 0 && !slices.Contains(keys, kmsg.Key(call.Request.Key()))
	})
}

// Calls is [Cluster.Calls] for this broker alone.
func (b *Broker) Calls(keys ...kmsg.Key) []*Call {
	return slices.DeleteFunc(b.cluster.Calls(keys...), func(call *Call) bool { return call.Broker != b })
}

// ForgetCalls empties the record of requests.
func (c *Cluster) ForgetCalls() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls = nil
}

// Intercept hands requests with the given key to handle, ahead of earlier
// interceptors, until remove is called. It runs on the connection's goroutine,
// so it may sleep. It may answer by itself, or pass on or edit the result of
// [Call.Execute]. Returning nil closes the connection.
func (c *Cluster) Intercept(key kmsg.Key, handle func(*Call) kmsg.Response) (remove func()) {
	added := &interceptor{key, handle}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.interceptors = append(slices.Clip(c.interceptors), added)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.interceptors = slices.DeleteFunc(slices.Clone(c.interceptors), func(i *interceptor) bool { return i == added })
	}
}

// Intercept is [Cluster.Intercept] for this broker alone.
func (b *Broker) Intercept(key kmsg.Key, handle func(*Call) kmsg.Response) (remove func()) {
	return b.cluster.Intercept(key, func(call *Call) kmsg.Response {
		if call.Broker != b {
			return call.Execute()
		}
		return handle(call)
	})
}

// Once limits an interceptor to the first request that it sees.
func Once(handle func(*Call) kmsg.Response) func(*Call) kmsg.Response {
	var spent atomic.Bool
	return func(call *Call) kmsg.Response {
		if spent.Swap(true) {
			return call.Execute()
		}
		return handle(call)
	}
}

// LoseRequest is an interceptor that closes the connection and does nothing.
func LoseRequest(*Call) kmsg.Response { return nil }

// LoseAnswer is an interceptor that does the work, then closes the connection.
func LoseAnswer(call *Call) kmsg.Response {
	call.Execute()
	return nil
}

// Execute lets the broker handle the request. The result is nil if the broker
// closes the connection instead, and for a Produce with acks=0.
func (call *Call) Execute() kmsg.Response {
	for len(call.rest) > 0 {
		next := call.rest[len(call.rest)-1]
		call.rest = call.rest[:len(call.rest)-1]
		if next.key == AnyKey || next.key.Int16() == call.Request.Key() {
			return next.handle(call)
		}
	}
	response, _ := exchange(call.node, call.ClientID, call.Request)
	if configs, ok := response.(*kmsg.DescribeConfigsResponse); ok {
		call.Broker.describeIdleLimit(configs)
	}
	return response
}

func (c *Cluster) handle(call *Call) kmsg.Response {
	c.mu.Lock()
	c.calls, call.rest = append(c.calls, call), c.interceptors
	c.mu.Unlock()
	return call.Execute()
}

func (call *Call) decode(frame []byte) (correlation int32, err error) {
	r := kbin.Reader{Src: frame}
	key, version, correlation := r.Int16(), r.Int16(), r.Int32()
	if id := r.NullableString(); id != nil {
		call.ClientID = *id
	}
	if call.Request = kmsg.RequestForKey(key); call.Request == nil {
		return 0, fmt.Errorf("unknown key %d", key)
	}
	if call.Request.SetVersion(version); call.Request.IsFlexible() {
		kmsg.SkipTags(&r)
	}
	return correlation, call.Request.ReadFrom(r.Src)
}
