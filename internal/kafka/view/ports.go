package view

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/wire"
)

// MaxPorts bounds a range, since each of its ports is a socket.
const MaxPorts = 1024

// Ports is a range of ports for brokers. The zero value is none.
type Ports struct{ First, Last uint16 }

// UnmarshalText reads FIRST-LAST. Empty text is none.
func (p *Ports) UnmarshalText(raw []byte) error {
	text := strings.TrimSpace(string(raw))
	from, to, _ := strings.Cut(text, "-")
	first, firstErr := strconv.ParseUint(strings.TrimSpace(from), 10, 16)
	last, lastErr := strconv.ParseUint(strings.TrimSpace(to), 10, 16)
	switch {
	case text == "":
	case firstErr != nil || lastErr != nil || first == 0 || last < first:
		return fmt.Errorf("%.80q is no range of ports; write it like 9100-9119", text)
	case last-first >= MaxPorts:
		return fmt.Errorf("%s has more than %d ports; a broker's id need not fit into the range", text, MaxPorts)
	}
	*p = Ports{uint16(first), uint16(last)}
	return nil
}

func (p Ports) String() string { return fmt.Sprintf("%d-%d", p.First, p.Last) }

// IsSet is false for the zero value.
func (p Ports) IsSet() bool { return p != Ports{} }

// Contains reports whether a port is in the range.
func (p Ports) Contains(port uint16) bool { return p.IsSet() && p.First <= port && port <= p.Last }

// All returns the ports in order.
func (p Ports) All() (ports []uint16) {
	for port := p.First; p.Contains(port); port++ {
		ports = append(ports, port)
	}
	return ports
}

func (p Ports) count() int { return int(p.Last-p.First) + 1 }

// home is the place in the range that a broker has unless another is in its way.
func (p Ports) home(id int32) int { return int(id) % p.count() }

// assign returns the owner of each port, given the ids in order. It depends on
// nothing else, so all instances agree. Where ids share a home, the lowest stays
// and the others take the free ports.
func (p Ports) assign(ids []int32) (owners, displaced []int32) {
	owners = slices.Repeat([]int32{topology.NoBroker}, p.count())
	for _, id := range ids {
		if owners[p.home(id)] == topology.NoBroker {
			owners[p.home(id)] = id
		} else {
			displaced = append(displaced, id)
		}
	}
	for _, id := range displaced {
		for step := range owners {
			if i := (p.home(id) + step) % len(owners); owners[i] == topology.NoBroker {
				owners[i] = id
				break
			}
		}
	}
	return owners, displaced
}

// Flaw says what is wrong with the range for these brokers, or returns "".
func (p Ports) Flaw(ids []int32) string {
	_, displaced := p.assign(ids)
	switch {
	case len(displaced) == 0:
		return ""
	case len(ids) > p.count():
		return fmt.Sprintf("%d brokers need more than the %d ports of --port-per-broker, so some have no address of their own%s", len(ids), p.count(), p.better(ids))
	}
	return fmt.Sprintf("under --port-per-broker, the ports of brokers %v are taken by lower ids, so theirs change when those restart%s", displaced, p.better(ids))
}

// better names the next longer range in which each broker has its home.
func (p Ports) better(ids []int32) string {
	for ; p.count() <= MaxPorts && p.Last >= p.First; p.Last++ {
		if _, displaced := p.assign(ids); len(displaced) == 0 {
			return "; use " + p.String()
		}
	}
	return "; use --name-per-broker"
}

// portTable follows the brokers that the cluster lists.
type portTable struct {
	ports    Ports
	topology *topology.Topology
	latest   atomic.Pointer[assignment]
}

// assignment is the owners of the ports at one moment.
type assignment struct {
	brokers *topology.Snapshot
	owners  []int32
}

func (t *portTable) current() *assignment {
	a, brokers := t.latest.Load(), t.topology.Snapshot()
	if a == nil || a.brokers != brokers {
		a = &assignment{brokers: brokers}
		a.owners, _ = t.ports.assign(brokers.Listed())
		t.latest.Store(a)
	}
	return a
}

func (t *portTable) place(broker wire.Endpoint) wire.Endpoint {
	a := t.current()
	i := slices.Index(a.owners, broker.ID)
	if b := a.brokers.Broker(broker.ID); i < 0 && b != nil && b.Listed() {
		return broker // The range is full.
	}
	if i < 0 {
		i = t.ports.home(broker.ID)
	}
	broker.Port = int32(t.ports.First) + int32(i)
	return broker
}

func (t *portTable) owner(port uint16, _ string) Owner {
	if !t.ports.Contains(port) {
		return nobody
	}
	return Owner{Reserved: true, ID: t.current().owners[port-t.ports.First]}
}

// watch logs each new flaw of the range, until ctx ends.
func (t *portTable) watch(ctx context.Context, log *slog.Logger) {
	t.topology.Follow(ctx, func(s *topology.Snapshot) string { return t.ports.Flaw(s.Listed()) }, func(flaw string) {
		log.Warn("the range of ports does not suit the brokers' ids", "cause", flaw)
	})
}
