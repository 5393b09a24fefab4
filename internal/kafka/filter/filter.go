// Package filter is the policies that a request passes on its way in, and its
// answer on its way out. Each filter is one file.
package filter

import (
	"log/slog"
	"net/netip"
	"slices"

	"culvert/internal/kafka/api"
	"culvert/internal/kafka/wire"
	"culvert/internal/observe"
	"culvert/internal/rule"
)

// A Filter belongs to one connection, runs under its lock and never blocks. It
// sees each request of the client once, and never a resend or a login.
type Filter interface {
	// Prepare comes just before Request, and says what that needs to know.
	Prepare(r *api.Request) Need
	// Request may edit r.Decoded. A Failure other than the zero value answers
	// the request in the brokers' place.
	Request(r *api.Request) api.Failure
	// Response may edit r.Response. It is called once for each call of Request:
	// also after a refusal, with acks=0, and when the client has left.
	Response(r *api.Request)
}

// Need is how much a filter must know about a request. Each includes those before it.
type Need uint8

// The needs. The last two can take a lookup.
const (
	Nothing Need = iota
	Parts        // The request's Parts are listed.
	Names        // The Directory has the names of its topics' ids.
	Brokers      // It has the leaders and coordinators too.
)

// Directory is what Culvert knows of the cluster.
type Directory interface {
	// TopicName returns "" for an id that is not known.
	TopicName(wire.Topic) string
	// BrokerOf returns a negative id for a target whose broker is not known.
	BrokerOf(api.Target) int32
}

// Connection is what the filters of one client work with.
type Connection struct {
	Source    netip.Addr
	Directory Directory
	Observer  *observe.Client
	Log       *slog.Logger
}

// Options says which filters a listener has. The zero value is none.
type Options struct {
	// ReadOnly refuses whatever would write records or change the cluster.
	ReadOnly bool
	// Rules may be nil.
	Rules *rule.Live
}

// Chain is the filters of one connection.
type Chain []Filter

// NewChain lists the filters in the order in which they see a request. A reload
// can turn the first two on, so they are always there, and look at one pointer while off.
func NewChain(options Options, c Connection) Chain {
	chain := Chain{&detail{&c}, &rules{Connection: &c, live: options.Rules}}
	if options.ReadOnly {
		chain = append(chain, newReadOnly(c.Observer))
	}
	return chain
}

// Prepare returns the greatest need of the filters.
func (c Chain) Prepare(r *api.Request) (need Need) {
	if r.Descriptor.Service == api.Login {
		return Nothing
	}
	for _, f := range c {
		need = max(need, f.Prepare(r))
	}
	return need
}

// Request shows r to each filter. The first refusal counts.
func (c Chain) Request(r *api.Request) {
	if r.Descriptor.Service == api.Login {
		return
	}
	for _, f := range c {
		refusal := f.Request(r)
		if r.Refusal.Code == 0 {
			r.Refusal = refusal
		}
	}
}

// Response shows r to each filter, last to first.
func (c Chain) Response(r *api.Request) {
	if r.Descriptor.Service == api.Login {
		return
	}
	for _, f := range slices.Backward(c) {
		f.Response(r)
	}
}
