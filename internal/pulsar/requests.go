package pulsar

import (
	"context"
	"errors"
	"fmt"
	"time"

	"culvert/internal/memory"
	"culvert/internal/observe"
	"culvert/internal/pulsar/link"
	"culvert/internal/pulsar/owners"
	"culvert/internal/pulsar/target"
	"culvert/internal/pulsar/wire"
)

const (
	// These bound what one connection may have open. Its memory may bound it sooner.
	maxRegistrations = 100_000
	maxRequests      = 100_000
	// requestOverhead is what an open request costs besides its command, and
	// goroutineBytes what the goroutine costs that waits with a held one or a lookup.
	requestOverhead, goroutineBytes = 256, 8 << 10
	// assuredBytes of registrations and requests are taken on however scarce memory is.
	assuredBytes = 1 << 20

	// ownRequests starts the request ids of Culvert's own. Java's start below it.
	ownRequests = 1<<62 + 1<<61
)

var (
	errOverload = &wire.Refusal{Code: wire.TooManyRequests, Message: "too much is open on this connection"}
	errRanges   = &wire.Refusal{Code: wire.NotAllowedError, Message: fmt.Sprintf("a consumer can have at most %d hash ranges", owners.MaxRanges)}
	errSameID   = &wire.Refusal{Code: wire.NotAllowedError, Message: "a request with this id is still open"}
)

// request is a request of the relay that awaits its answer.
type request struct {
	kind    wire.Type
	id      uint64
	subject wire.Subject
	since   time.Time
	hold    memory.Hold
	// entry is set for PRODUCER and SUBSCRIBE.
	entry *owners.Entry
	// leg and sent are set once the request has been sent.
	leg  *dataLeg
	sent time.Time
	// queued is set for a producer that waits for exclusive access. It has had
	// one answer, and gets another when its turn comes.
	queued bool

	// These two are set while the request is held.
	command     wire.Command
	needsLookup bool
}

func (req *request) closes() bool {
	return req.kind == wire.CloseProducer || req.kind == wire.CloseConsumer || req.kind == wire.Unsubscribe
}

// request forwards, holds or answers a client's request.
func (r *relay) request(p link.Packet) {
	req := &request{kind: p.Type, id: p.RequestID(), subject: p.Subject(), since: time.Now()}
	r.mu.Lock()
	if !r.closing {
		r.admit(req, p)
	}
	forwarded := req.leg != nil
	r.mu.Unlock()
	if !forwarded { // Culvert's own answers must not pile up for a client that does not read.
		r.client.Throttle()
	}
}

// admit starts on a request. The caller holds r.mu, as in all that follows unless it says otherwise.
func (r *relay) admit(req *request, p link.Packet) {
	if refusal := r.objection(req, p.Command); refusal != nil {
		r.countRequest(req, refusal)
		r.client.Send(refusal.Reply(req.kind, req.id))
		return
	}
	r.record(req, p.Command)
	if req.needsLookup || r.held[req.subject] != nil || req.entry != nil && req.entry.Blocked() {
		r.hold(req, p.Keep())
		return
	}
	req.leg, req.sent = r.legFor(p.Command), req.since
	if req.leg == nil {
		r.answerUnrouted(req)
		return
	}
	r.queue(req.leg, p)
}

// objection returns the reason why a request cannot be taken on, or nil.
func (r *relay) objection(req *request, cmd wire.Command) *wire.Refusal {
	earlier := r.requests[req.id]
	entries, entryBytes := r.owner.Size()
	scarce := entryBytes+r.requestBytes+len(cmd.Body) > assuredBytes && !r.account.Requests.HasRoom(&req.hold, len(cmd.Body))
	switch {
	case earlier != nil && (earlier.leg == nil || earlier.entry != nil):
		return errSameID
	case owners.Ranges(cmd) > owners.MaxRanges:
		return errRanges
	case len(r.requests) >= maxRequests || len(r.routes)+len(r.migrated) >= 2*maxRegistrations:
		return errOverload
	case entries >= maxRegistrations && (cmd.Type == wire.Producer || cmd.Type == wire.Subscribe):
		return errOverload
	case scarce && (!req.closes() || r.held[req.subject] != nil): // A close frees memory, unless it has to wait.
		return errOverload
	}
	return nil
}

// charge adds to what a request costs until it is forgotten.
func (r *relay) charge(req *request, bytes int) {
	r.account.Requests.Charge(&req.hold, bytes)
	r.requestBytes += bytes
}

func (r *relay) forget(req *request) {
	delete(r.requests, req.id)
	r.requestBytes -= req.hold.Bytes()
	req.hold.Release()
}

func (r *relay) record(req *request, cmd wire.Command) {
	if earlier := r.requests[req.id]; earlier != nil { // A client may repeat a transaction's request under its id.
		r.forget(earlier)
	}
	r.requests[req.id] = req
	r.charge(req, requestOverhead)
	req.needsLookup = r.needsLookup(cmd)
	if req.needsLookup && !r.routed {
		r.routed = true
		r.client.StopRelaying()
	}
	if cmd.Type == wire.Producer || cmd.Type == wire.Subscribe {
		req.entry = r.owner.Claim(owners.ClaimOf(cmd))
		r.showClaim(req.entry, nil)
	}
}

// hold keeps a request back, and with it the later ones about its subject.
func (r *relay) hold(req *request, cmd wire.Command) {
	req.command = cmd
	r.charge(req, goroutineBytes+len(cmd.Body))
	r.held[req.subject] = append(r.held[req.subject], req)
	if len(r.held[req.subject]) == 1 {
		r.tasks.Go(func() {
			for req != nil {
				req = r.resume(req)
			}
		})
	}
}

// resume sends a held request once its broker is found and its rivals have
// answered or left. It takes r.mu itself, and returns the next in line.
func (r *relay) resume(req *request) (next *request) {
	var found *dataLeg
	var err error
	if req.needsLookup {
		found, err = r.findLeg(req.command)
	}
	if req.entry != nil && err == nil {
		req.entry.Wait(r.active)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.active.Err() != nil {
		return nil
	}
	cmd := req.command
	req.command = wire.Command{}
	switch {
	case err != nil:
		r.log.Warn("found no broker for a request", "request", req.kind.String(), "error", err)
		r.observed.Fault(observe.Fault{Kind: observe.Surfaced, Topic: cmd.Topic(), Detail: err.Error()})
		if errors.Is(err, target.ErrForbidden) {
			r.giveUpMigration(req.subject)
		}
		r.fail(req, err)
	case found != nil && found.life.Err() != nil:
		r.fail(req, context.Cause(found.life))
	case found != nil:
		if req.subject.Role != wire.NoRole {
			r.routes[req.subject] = route{found, cmd.Topic()}
		}
		req.leg = found
	case r.legFor(cmd) != nil:
		req.leg = r.legFor(cmd)
	default:
		r.answerUnrouted(req)
	}
	if req.leg != nil {
		req.sent = time.Now()
		req.leg.Send(cmd)
	}

	rest := r.held[req.subject][1:]
	if len(rest) == 0 {
		delete(r.held, req.subject)
		return nil
	}
	r.held[req.subject] = rest
	return rest[0]
}
