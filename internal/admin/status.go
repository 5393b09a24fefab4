package admin

import (
	"cmp"
	"slices"
	"time"

	"culvert/internal/observe"
)

// Bounds on the lists in the status of one listener.
const (
	maxClients = 200
	maxEvents  = 50
)

// status is the document at /status.json. Its lists are never null.
type status struct {
	Version   string           `json:"version"`
	Started   time.Time        `json:"started"`
	Now       time.Time        `json:"now"`
	Ready     bool             `json:"ready"`
	Draining  bool             `json:"draining"`
	Listeners []listenerStatus `json:"listeners"`
}

type listenerStatus struct {
	observe.Info
	observe.State
	observe.Traffic
	// Problems are the present ones, worst first. Past ones no longer harm the clients that they name.
	Problems []*problem `json:"problems"`
	Past     []*problem `json:"past"`
	// AffectedClients counts all clients in present harm, whatever the search.
	AffectedClients int            `json:"affected_clients"`
	Brokers         []brokerStatus `json:"brokers"`
	// Clients are the first of MatchingClients.
	Clients         []*client            `json:"clients"`
	MatchingClients int                  `json:"matching_clients"`
	Memory          memoryUse            `json:"memory"`
	Rules           []observe.RuleStatus `json:"rules"`
	Absorbed        uint64               `json:"absorbed"`
	Surfaced        uint64               `json:"surfaced"`
	Events          []event              `json:"events"`
	Current         point                `json:"current"`
	History         []point              `json:"history"`
}

type brokerStatus struct {
	observe.Broker
	load
}

// status describes the process, with only those clients that mention search.
func (s *Server) status(search string) status {
	all := status{
		Version:   s.options.Version,
		Started:   s.started,
		Now:       time.Now(),
		Ready:     s.notReady() == "",
		Draining:  s.draining.Load(),
		Listeners: []listenerStatus{},
	}
	for _, w := range s.listeners() {
		all.Listeners = append(all.Listeners, w.status(search))
	}
	return all
}

func (w *watch) status(search string) listenerStatus {
	history, from, to := w.past()
	l := listenerStatus{
		Info: w.Info(), State: w.State(), Traffic: w.Traffic(), Rules: w.Rules(),
		Brokers: []brokerStatus{}, Clients: []*client{}, Events: []event{},
		Current: to.since(from), History: append([]point{}, history...),
	}
	l.Absorbed, l.Surfaced = tally(w.FaultCounts())
	loads := map[string]load{}
	for _, broker := range l.State.Brokers {
		loads[broker.ID] = to.brokers[broker.ID].since(from.brokers[broker.ID], to.at.Sub(from.at))
		l.Brokers = append(l.Brokers, brokerStatus{broker, loads[broker.ID]})
	}
	for _, e := range first(w.Events(), maxEvents) {
		l.Events = append(l.Events, event{e, outcomeOf(e.Kind), sentence(e.Fault)})
	}

	open := w.Clients()
	l.Memory = memoryUseOf(memoryUsers(open))
	clients := gather(l.Protocol, append(open, w.Departed()...))
	l.Problems, l.Past = diagnose(l.State, loads, l.Doctor, clients)
	matches := matcher(search)
	for _, c := range clients {
		if c.Affected {
			l.AffectedClients++
		}
		if matches(c) {
			l.Clients = append(l.Clients, c)
		}
	}
	slices.SortStableFunc(l.Clients, func(a, b *client) int { return cmp.Or(a.Health.rank()-b.Health.rank(), cmp.Compare(a.ID, b.ID)) })
	l.MatchingClients, l.Clients = len(l.Clients), first(l.Clients, maxClients)
	for _, c := range l.Clients {
		c.trim(search)
	}
	return l
}
