package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"culvert/internal/pulsar/link"
	"culvert/internal/pulsar/wire"
)

// probesPerNamespace is the number of made-up topics whose lookups sample a
// namespace's bundles. Pulsar's binary protocol has no list of brokers.
const probesPerNamespace = 32

const defaultNamespace = "persistent://public/default"

// Pulsar examines the seeds, and every broker that their lookups name. It looks
// in the namespaces of topics, or else in public/default. The token may be empty.
func Pulsar(ctx context.Context, options Options, token string, topics []string) Report {
	p := &pulsarSurvey{survey: survey{Options: options}, token: token, named: make(map[string]Partitions)}
	for _, topic := range topics {
		p.asked = append(p.asked, wire.FullTopic(topic))
	}
	p.converse = p.examine
	p.run(ctx)

	report := Report{Protocol: "pulsar", steps: []string{stepDNS, stepTCP, stepTLS, stepLogin, stepVersions, stepLookup}}
	for _, e := range p.exams {
		// Where no lookup was allowed, the seeds are all the brokers known.
		e.Leads, e.Advertised = p.named[e.Address], p.named[e.Address] != nil || len(p.named) == 0 && !e.failed()
	}
	slices.SortFunc(p.exams, func(a, b *examination) int { return strings.Compare(a.Address, b.Address) })
	return report.conclude(&p.survey)
}

type pulsarSurvey struct {
	survey
	token string
	asked []string

	found sync.Mutex
	// named holds the brokers that lookups named, with the asked topics they own.
	named map[string]Partitions
}

func (p *pulsarSurvey) examine(ctx context.Context, e *examination) {
	broker := link.New(e.conn, nil, nil, 0)
	defer broker.Close()
	var connected wire.Command
	e.step(ctx, stepLogin, func(ctx context.Context) (_ string, err error) {
		connected, err = p.connect(ctx, broker)
		return "", err
	})
	e.step(ctx, stepVersions, func(context.Context) (string, error) {
		if connected.Type != wire.Connected {
			return "", fmt.Errorf("it answered CONNECT with %v, and a token needs only one round", connected.Type)
		}
		return fmt.Sprintf("%s, protocol %d", connected.Body.Text(wire.ConnectedServerVersion), connected.Body.Uint(wire.ConnectedProtocolVersion)), nil
	})
	e.step(ctx, stepLookup, func(context.Context) (string, error) {
		return "", p.lookUp(ctx, e, broker)
	})
}

func (p *pulsarSurvey) connect(ctx context.Context, broker *link.Link) (wire.Command, error) {
	method, fix := "token", "Check that --token is complete, has not expired, and is signed with this cluster's key."
	if p.token == "" {
		method, fix = "", "Give a client's token in --token."
		if p.Dialer.TLS != nil && p.Dialer.TLS.Keys != nil {
			method = "tls" // A broker that does not know the method treats it as no login.
		}
	}
	connected, err := ask(ctx, broker, wire.NewConnect(clientName, method, p.token))
	if refusal, ok := errors.AsType[*wire.Refusal](err); ok {
		if p.Listener != nil && p.token == "" && refusal.Code == wire.AuthenticationError {
			return connected, &clientsLogIn{"give doctor a client's token in --token"}
		}
		return connected, &diagnosis{"refuses the login: " + refusal.Message, fix}
	}
	return connected, err
}

func (p *pulsarSurvey) lookUp(ctx context.Context, e *examination, broker *link.Link) error {
	for id, topic := range p.topics() {
		lookup := wire.NewLookup(uint64(id), topic, false)
		if p.Listener != nil && p.Listener.BrokerListener != "" {
			lookup.Body = lookup.Body.WithText(wire.LookupListener, p.Listener.BrokerListener)
		}
		found, err := ask(ctx, broker, lookup)
		if refusal, ok := errors.AsType[*wire.Refusal](err); ok && refusal.Code != wire.ServiceNotReady {
			if len(p.asked) > 0 {
				return &diagnosis{fmt.Sprintf("refuses to look up %s: %v", topic, refusal), "Check --topic, and that this role may use it."}
			}
			e.notes = append(e.notes, fmt.Sprintf("%s refuses lookups in public/default (%v). To find the other brokers, name a topic in --topic.", e.Address, refusal))
			return nil
		}
		if err != nil {
			return err
		}
		if found.Body.Bool(wire.FoundThroughProxy, false) {
			e.notes = append(e.notes, e.Address+" is a proxy. The brokers behind it were not examined.")
			return nil
		}
		address, err := p.brokerIn(found)
		if err != nil {
			return err
		}
		p.found.Lock()
		if p.named[address] == nil {
			p.named[address] = Partitions{}
		}
		if id < len(p.asked) && found.Body.Uint(wire.FoundOutcome) == wire.OutcomeConnect {
			p.named[address][topic] = []int32{}
		}
		p.found.Unlock()
		p.visit(ctx, address)
	}
	return nil
}

// ask sends a request and returns its answer. A refusal comes as a *wire.Refusal.
func ask(ctx context.Context, broker *link.Link, request wire.Command) (wire.Command, error) {
	defer broker.Release()
	broker.Send(request)
	for {
		reply, err := broker.Next(ctx)
		switch {
		case err != nil:
			return wire.Command{}, err
		case reply.Refusal() != nil:
			return wire.Command{}, reply.Refusal()
		case reply.Type != wire.Ping && reply.Type != wire.Pong:
			return reply.Keep(), nil
		}
	}
}

// topics returns the asked topics, followed by the probes of their namespaces.
func (p *pulsarSurvey) topics() []string {
	namespaces := map[string]bool{}
	for _, topic := range p.asked {
		namespaces[topic[:strings.LastIndex(topic, "/")]] = true
	}
	if len(namespaces) == 0 {
		namespaces[defaultNamespace] = true
	}
	topics := slices.Clone(p.asked)
	for namespace := range namespaces {
		for i := range probesPerNamespace {
			topics = append(topics, fmt.Sprintf("%s/%s-%d", namespace, clientName, i))
		}
	}
	return topics
}

func (p *pulsarSurvey) brokerIn(found wire.Command) (string, error) {
	field, kind, fix := wire.FoundURL, "plaintext", "Use its pulsar+ssl:// address in --brokers."
	if p.Dialer.TLS != nil {
		field, kind, fix = wire.FoundTLSURL, "TLS", "Set brokerServicePortTls on every broker."
	}
	if found.Body.Text(field) == "" {
		return "", &diagnosis{"names a broker that has no " + kind + " address", fix}
	}
	return wire.BrokerAddress(found.Body.Text(field))
}
