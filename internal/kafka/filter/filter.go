// Package filter is the policies that a request passes on its way in, and its
// answer on its way out. Each filter is one file.
package filter

import (
	"slices"

	"culvert/internal/kafka/api"
	"culvert/internal/observe"
)

// A Filter belongs to one connection, runs under its lock and never blocks. It
// sees each request of the client once, and never a resend or a login.
type Filter interface {
	// Request may edit r.Decoded. A Failure other than the zero value answers
	// the request in the brokers' place.
	Request(r *api.Request) api.Failure
	// Response may edit r.Response. It is called once for each call of Request:
	// also after a refusal, with acks=0, and when the client has left.
	Response(r *api.Request)
}

// Options says which filters a listener has. The zero value is none.
type Options struct {
	// ReadOnly refuses whatever would write records or change the cluster.
	ReadOnly bool
}

// Chain is the filters of one connection. An empty one costs nothing.
type Chain []Filter

// NewChain lists the filters in the order in which they see a request.
func NewChain(options Options, observer *observe.Client) Chain {
	var chain Chain
	if options.ReadOnly {
		chain = append(chain, newReadOnly(observer))
	}
	return chain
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
