package admin

import (
	"cmp"
	"slices"
	"strings"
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
	// Clients are the first of MatchingClients connections.
	Clients         []clientStatus `json:"clients"`
	MatchingClients int            `json:"matching_clients"`
	Absorbed        uint64         `json:"absorbed"`
	Surfaced        uint64         `json:"surfaced"`
	Events          []event        `json:"events"`
	Current         point          `json:"current"`
	History         []point        `json:"history"`
}

type brokerStatus struct {
	observe.Broker
	load
}

type clientStatus struct {
	observe.ClientStatus
	// Affected is set while a fault has lately reached the client.
	Affected bool `json:"affected"`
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
	}
	for _, e := range events[:min(len(events), maxEvents)] {
		l.Events = append(l.Events, event{e, outcomeOf(e.Kind), sentence(e.Fault)})
	}
	return l
}

// findClients returns the clients that mention search, those in trouble first.
func findClients(all []observe.ClientStatus, search string) []clientStatus {
	search = strings.ToLower(strings.TrimSpace(search))
	mentions := func(text string) bool { return strings.Contains(strings.ToLower(text), search) }
	found := []clientStatus{}
	for _, c := range all {
		if slices.ContainsFunc([]string{c.ID, c.Source, c.Software, c.Principal}, mentions) || slices.ContainsFunc(c.Topics, mentions) {
			found = append(found, clientStatus{c, recent(c.LastSurfaced)})
		}
	}
	trouble := func(c clientStatus) int {
		switch {
		case c.Affected:
			return 2
		case recent(c.LastErrorAt):
			return 1
		}
		return 0
	}
	slices.SortStableFunc(found, func(a, b clientStatus) int {
		return cmp.Or(cmp.Compare(trouble(b), trouble(a)), cmp.Compare(a.ID, b.ID))
	})
	return found
}
