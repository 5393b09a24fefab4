package topology

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/wire"
)

const (
	// discoverEvery is how old the list of brokers may get, and rediscoverEvery
	// the same while a broker is down or none is known.
	discoverEvery   = 30 * time.Second
	rediscoverEvery = time.Second
)

// discovery decides when a probe goes on to ask about the cluster.
type discovery struct {
	mu   sync.Mutex
	last time.Time
}

func (d *discovery) due(s *Snapshot, probed *Broker) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	age := time.Since(d.last)
	if len(s.Mechanisms) > 0 {
		// Each attempt would stand in the broker's log as a failed login. Only
		// a restart can have changed the answer.
		return probed.Health == Down && age >= rediscoverEvery
	}
	troubled := !s.ListedUp() || slices.ContainsFunc(s.Brokers, func(b Broker) bool { return b.Listed() && b.Health == Down })
	return age >= discoverEvery || troubled && age >= rediscoverEvery
}

// postpone makes it seem that the last discovery lies so far ahead.
func (d *discovery) postpone(by time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.last = time.Now().Add(by)
}

// discover reads the list of brokers and the idle limit over a probe's
// connection. A failure says nothing about the broker's health.
func (t *Topology) discover(ctx context.Context, b *Broker, conn *wire.Conn) {
	t.discovery.postpone(0)
	if t.options.Login != nil {
		loginCtx, cancel := t.withTimeout(ctx)
		defer cancel()
		if err := t.options.Login(loginCtx, conn); err != nil {
			t.options.Log.Warn("cannot log in with Culvert's own credentials", "address", b.Address, "error", err)
			t.discovery.postpone(discoverEvery) // a wrong password, often tried, can lock an account
			return
		}
	}
	ctx, cancel := t.withTimeout(ctx)
	defer cancel()
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{}
	resp, err := conn.Ask(ctx, req)
	switch {
	case err == nil:
		if len(t.Snapshot().Mechanisms) > 0 {
			t.update(func(s *Snapshot) { s.Mechanisms = nil })
		}
		if m := resp.(*kmsg.MetadataResponse); t.LearnMetadata(b.ID, m) == nil {
			t.readIdleLimit(ctx, b, conn, m)
		}
	case ctx.Err() == nil && t.options.Login == nil:
		t.readMechanisms(ctx, b)
	}
}

// readMechanisms finds out whether a broker that hung up wants a login. Such a
// broker lists its mechanisms when it is offered one that does not exist.
func (t *Topology) readMechanisms(ctx context.Context, b *Broker) {
	conn, err := t.connect(ctx, b.Address)
	if err != nil {
		return
	}
	defer conn.Close()
	req := kmsg.NewPtrSASLHandshakeRequest()
	req.Mechanism = "CULVERT-PROBE"
	resp, err := conn.Ask(ctx, req)
	if err != nil {
		return
	}
	if r := resp.(*kmsg.SASLHandshakeResponse); errors.Is(kerr.ErrorForCode(r.ErrorCode), kerr.UnsupportedSaslMechanism) {
		t.update(func(s *Snapshot) { s.Mechanisms = r.SupportedMechanisms })
	}
}

// readIdleLimit asks a broker for its own setting, which an authoriser may refuse.
func (t *Topology) readIdleLimit(ctx context.Context, b *Broker, conn *wire.Conn, m *kmsg.MetadataResponse) {
	const setting = "connections.max.idle.ms"
	i := slices.IndexFunc(m.Brokers, func(n kmsg.MetadataResponseBroker) bool { return address(n.Host, n.Port) == b.Address })
	if i < 0 {
		return
	}
	req := kmsg.NewPtrDescribeConfigsRequest()
	req.Resources = []kmsg.DescribeConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeBroker,
		ResourceName: strconv.Itoa(int(m.Brokers[i].NodeID)),
		ConfigNames:  []string{setting},
	}}
	resp, err := conn.Ask(ctx, req)
	if err != nil {
		return
	}
	for _, resource := range resp.(*kmsg.DescribeConfigsResponse).Resources {
		for _, config := range resource.Configs {
			if millis, err := strconv.ParseInt(wire.Text(config.Value), 10, 32); err == nil && config.Name == setting {
				t.idle.configured.Store(int64(time.Duration(millis) * time.Millisecond))
			}
		}
	}
}
