package view

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"

	"culvert/internal/kafka/api"
	"culvert/internal/kafka/library"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/wire"
)

// Viewer is what decides a connection's view.
type Viewer struct {
	// Destination is the address that the client has connected to.
	Destination netip.AddrPort
	ClientID    string
	Library     library.Library
	// Meant is the id that the client says it has connected to (KIP-1242), or
	// topology.NoBroker.
	Meant int32
	// Owner is whose address it has connected to.
	Owner Owner
}

// Choice is a view, with its name and the reason for it in words for an operator.
type Choice struct {
	api.View
	Name, Reason string
	// PerBroker tells that the client is given an address for each broker.
	PerBroker bool
}

// Clients append to their ids, as in "host_override=h:9092-StreamThread-1", so
// the address ends with the digits of its port.
var hostOverride = regexp.MustCompile(`host_override=((?:\[[\w:.%]+\]|[\w.-]+):\d+)`)

// Choose returns a connection's view.
func (c *Cluster) Choose(viewer Viewer) Choice {
	at, overridden := c.addressFor(viewer)
	virtual := func(ids int, reason string) Choice {
		v := &virtualView{cluster: c, local: moved(c.local[:ids], at), meant: viewer.Meant, alone: overridden}
		if ids == 1 {
			return Choice{View: v, Name: "one id", Reason: reason}
		}
		return Choice{View: v, Name: fmt.Sprint(ids, " virtual ids"), Reason: reason}
	}
	realIDs := &realView{cluster: c, at: at, meant: viewer.Meant}
	switch o := c.options; {
	case o.PerBroker() && !overridden:
		realIDs.perBroker = c.perBroker
		if viewer.Meant == topology.NoBroker && viewer.Owner.Reserved {
			realIDs.meant = viewer.Owner.ID
		}
		return Choice{View: realIDs, Name: "real ids", Reason: "each broker has its own address", PerBroker: true}
	case len(o.Instances) > 0:
		choice := virtual(1, "--instances is set")
		choice.Name = "instances"
		return choice
	case o.IDs == Real:
		return Choice{View: realIDs, Name: "real ids", Reason: "--broker-ids is real"}
	case o.IDs == One:
		return virtual(1, "--broker-ids is one")
	case o.Brokers == 1:
		return virtual(1, "--virtual-brokers is 1")
	case !viewer.Library.TellsIDsApart:
		return virtual(1, viewer.Library.Verdict())
	case o.Brokers > 1:
		return virtual(o.Brokers, "--virtual-brokers is set, and "+viewer.Library.Verdict())
	}
	return Choice{View: realIDs, Name: "real ids", Reason: viewer.Library.Verdict()}
}

// addressFor returns the address that a client is given, and whether that comes
// from a host_override=HOST:PORT in its id.
func (c *Cluster) addressFor(viewer Viewer) (at wire.Endpoint, overridden bool) {
	if match := hostOverride.FindStringSubmatch(viewer.ClientID); match != nil {
		if at, err := endpoint(match[1]); err == nil {
			return at, true
		}
	}
	if c.local[0].Host != "" {
		return c.local[0], false
	}
	return wire.Endpoint{Host: viewer.Destination.Addr().String(), Port: int32(viewer.Destination.Port())}, false
}

func moved(brokers []wire.Endpoint, to wire.Endpoint) []wire.Endpoint {
	brokers = slices.Clone(brokers)
	for i := range brokers {
		brokers[i].Host, brokers[i].Port = to.Host, to.Port
	}
	return brokers
}
