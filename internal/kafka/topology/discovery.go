package topology

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/clock"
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
	last clock.Instant
}

func (d *discovery) due(s *Snapshot, probed *Broker) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	age := clock.Since(d.last)
	if len(s.Mechanisms) > 0 {
		// Each attempt would stand in the broker's log as a failed login. Only
		// a restart can have changed the answer.
		return probed.Health.Down() && age >= rediscoverEvery
	}
	troubled := !s.ListedUp() || slices.ContainsFunc(s.Brokers, func(b Broker) bool { return b.Listed() && b.Health.Down() })
	return age >= discoverEvery || troubled && age >= rediscoverEvery
}

// postpone starts the wait for the next discovery anew, and lengthens it by so much.
func (d *discovery) postpone(by time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.last = clock.Now().Add(by)
}

// discover reads the list of brokers and the idle limit over a probe's
// connection. Only an answer for another cluster changes the broker's health.
// The caller has postponed the next discovery.
func (t *Topology) discover(ctx context.Context, b *Broker, conn *wire.Conn) {
	loginCtx, cancel := wire.WithTimeout(ctx, wire.LoginTime)
	defer cancel()
	if t.options.Login != nil {
		err := t.options.Login(loginCtx, conn)
		if err != nil {
			t.options.Log.Warn("cannot log in with Culvert's own credentials", "address", b.Address, "error", err)
			t.discovery.postpone(discoverEvery) // A wrong password, often tried, can lock an account.
			return
		}
	}
	ctx, cancel = wire.WithTimeout(ctx, t.patience(b))
	defer cancel()
	m, err := conn.Brokers(ctx)
	switch {
	case err == nil:
		t.setMechanisms(nil)
		err = t.LearnMetadata(b.ID, m)
		if err == nil {
			t.readIdleLimit(ctx, b, conn, m)
			t.survey(loginCtx, conn, m.Brokers)
		}
	case t.options.Login == nil:
		// A broker that wants a login hangs up, and may take its time over that.
		mechanisms := wire.Mechanisms(loginCtx, t.options.Dial, b.Address, probeIdentity)
		if mechanisms != nil {
			t.setMechanisms(mechanisms)
		}
	}
}

func (t *Topology) setMechanisms(mechanisms []string) {
	if !slices.Equal(t.Snapshot().Mechanisms, mechanisms) {
		t.update(func(s *Snapshot) { s.Mechanisms = mechanisms })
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
