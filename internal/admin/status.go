package admin

import (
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
	Problems []problem      `json:"problems"`
	Brokers  []brokerStatus `json:"brokers"`
	// Clients are the first of MatchingClients.
	Clients         []*clientStatus `json:"clients"`
	MatchingClients int             `json:"matching_clients"`
	Absorbed        uint64          `json:"absorbed"`
	Surfaced        uint64          `json:"surfaced"`
	Events          []event         `json:"events"`
	Current         point           `json:"current"`
	History         []point         `json:"history"`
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
	state, events := w.State(), w.Events()
	history, from, to := w.past()
	clients := findClients(w.Clients(), search)
	l := listenerStatus{
		Info:            w.Info(),
		State:           state,
		Traffic:         w.Traffic(),
		Problems:        problems(state, events),
		Brokers:         []brokerStatus{},
		Clients:         clients[:min(len(clients), maxClients)],
		MatchingClients: len(clients),
		Events:          []event{},
		Current:         to.since(from),
		History:         append([]point{}, history...),
	}
	l.Absorbed, l.Surfaced = tally(w.FaultCounts())
	for _, broker := range state.Brokers {
		current := to.brokers[broker.ID].since(from.brokers[broker.ID], to.at.Sub(from.at))
		l.Brokers = append(l.Brokers, brokerStatus{broker, current})
		if broker.Up && current.P50Seconds > slow.Seconds() {
			l.Problems = append(l.Problems, slowness(broker, current))
		}
	}
	for _, e := range events[:min(len(events), maxEvents)] {
		l.Events = append(l.Events, event{e, outcomeOf(e.Kind), sentence(e.Fault)})
	}
	return l
}
