// Package owners records which connection holds which producer and consumer,
// and settles it when another connection claims the same place.
//
// A ghost is a registration whose client has gone while its connection still
// looks open. A claim that meets one has the owner probed, and waits until the
// owner has either answered or been removed from the broker.
package owners

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"culvert/internal/pulsar/keepalive"
	"culvert/internal/pulsar/login"
	"culvert/internal/pulsar/wire"
)

// verdictTimeout bounds the wait for an owner that neither answers nor is silent.
const verdictTimeout = 10 * time.Second

// ErrUndecided means that an owner could be found neither alive nor dead.
var ErrUndecided = errors.New("the present holder is being checked; try again")

// Registry holds the registrations of one listener. The zero value is empty.
type Registry struct {
	mu     sync.Mutex // guards these, every Owner's entries, and what changes in an Entry
	scopes map[scope]map[*Entry]struct{}
	graces map[graceKey]grace
}

// Owner is one data connection.
type Owner struct {
	registry *Registry
	identity *login.Identity
	watch    *keepalive.Watch
	gone     chan struct{}
	entries  map[Handle]*Entry
}

// Entry is a claim that a broker has granted or has yet to answer.
type Entry struct {
	Claim
	owner  *Owner
	rivals []rival
	// contested is set once a holder is known that is not this client's ghost.
	contested bool
}

type rival struct {
	answered, gone <-chan struct{}
}

// Join adds a connection, whose watch must run until it calls Leave.
func (r *Registry) Join(identity *login.Identity, watch *keepalive.Watch) *Owner {
	return &Owner{registry: r, identity: identity, watch: watch, gone: make(chan struct{}), entries: map[Handle]*Entry{}}
}

// Claim records a request, and probes the connections of the same principal
// that stand in its way or look like its earlier self.
func (o *Owner) Claim(claim Claim) *Entry {
	e := &Entry{Claim: claim, owner: o}
	o.registry.mu.Lock()
	defer o.registry.mu.Unlock()
	for held := range o.registry.scopes[e.scope] {
		blocked, resembles := e.blockedBy(&held.Claim), e.resembles(&held.Claim)
		if !blocked && (!resembles || !e.Consumer) {
			continue
		}
		other := held.owner
		if other == o || !o.identity.Same(other.identity) {
			e.contested = e.contested || !resembles
			continue
		}
		answered := other.watch.Probe(e.patience(&held.Claim, other.watch.Interval()))
		if blocked {
			e.rivals = append(e.rivals, rival{answered, other.gone})
		}
	}
	if o.entries[e.Handle] == nil {
		o.insert(e)
	}
	return e
}

// Blocked reports whether the request has to Wait before it goes to the broker.
func (e *Entry) Blocked() bool { return len(e.rivals) > 0 }

// Wait returns once each connection in the way has answered or has left the broker.
func (e *Entry) Wait(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, verdictTimeout, ErrUndecided)
	defer cancel()
	for _, r := range e.rivals {
		select {
		case <-r.answered:
			e.owner.registry.mu.Lock()
			e.contested = true
			e.owner.registry.mu.Unlock()
		case <-r.gone:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// Granted records the broker's reply, in which it may give a producer its name.
func (e *Entry) Granted(reply wire.Command) {
	o := e.owner
	o.registry.mu.Lock()
	defer o.registry.mu.Unlock()
	delete(o.registry.graces, e.graceKey())
	if !e.Consumer {
		e.name = reply.Body.Text(wire.ProducerSuccessName)
	}
	o.remove(e.Handle)
	o.insert(e)
}

// Refused forgets a request that failed, but not an earlier one for the same id.
func (e *Entry) Refused() {
	o := e.owner
	o.registry.mu.Lock()
	defer o.registry.mu.Unlock()
	if o.entries[e.Handle] == e {
		o.remove(e.Handle)
	}
}

// Release forgets a producer or consumer that either side has closed.
func (o *Owner) Release(h Handle) {
	o.registry.mu.Lock()
	defer o.registry.mu.Unlock()
	o.remove(h)
}

// Len counts the connection's registrations.
func (o *Owner) Len() int {
	o.registry.mu.Lock()
	defer o.registry.mu.Unlock()
	return len(o.entries)
}

// Handles lists the connection's registrations.
func (o *Owner) Handles() []Handle {
	o.registry.mu.Lock()
	defer o.registry.mu.Unlock()
	return slices.Collect(maps.Keys(o.entries))
}

// Leave forgets the connection and lets the requests that waited for it go on.
func (o *Owner) Leave() {
	o.registry.mu.Lock()
	defer o.registry.mu.Unlock()
	for h := range o.entries {
		o.remove(h)
	}
	close(o.gone)
}

func (o *Owner) insert(e *Entry) {
	r := o.registry
	if r.scopes == nil {
		r.scopes = map[scope]map[*Entry]struct{}{}
	}
	if r.scopes[e.scope] == nil {
		r.scopes[e.scope] = map[*Entry]struct{}{}
	}
	r.scopes[e.scope][e], o.entries[e.Handle] = struct{}{}, e
}

func (o *Owner) remove(h Handle) {
	e := o.entries[h]
	if e == nil {
		return
	}
	delete(o.entries, h)
	peers := o.registry.scopes[e.scope]
	delete(peers, e)
	if len(peers) == 0 {
		delete(o.registry.scopes, e.scope)
	}
}
