package observe

import (
	"net/netip"

	"culvert/internal/rule"
)

// RuleStatus describes a rule that acts on single requests.
type RuleStatus struct {
	Text string `json:"text"`
	// Rehearsed is set for a rule that injects a fault.
	Rehearsed bool `json:"rehearsed"`
	// State is "waiting", "active" or "over".
	State string `json:"state"`
	Hits  uint64 `json:"hits"`
}

// SetRules names the rules that Rules describes.
func (l *Listener) SetRules(rules *rule.Live) { l.rules.Store(rules) }

// Rules describes the rules that deny requests or inject faults.
func (l *Listener) Rules() []RuleStatus {
	statuses := []RuleStatus{}
	for _, r := range l.rules.Load().Load().ForRequests {
		status := RuleStatus{Text: r.Text, Rehearsed: r.Fault != rule.Fault{}, State: "active", Hits: r.Hits()}
		if r.Spent() {
			status.State = "over"
		} else if !r.InForce() {
			status.State = "waiting"
		}
		if r.Verdict != rule.Allow {
			statuses = append(statuses, status)
		}
	}
	return statuses
}

// Subject returns the client as rules see it. Pulsar has no client id, so its
// version string stands for one.
func (c *Client) Subject() rule.Subject {
	source, _ := netip.ParseAddrPort(c.source)
	c.mu.Lock()
	defer c.mu.Unlock()
	subject := rule.Subject{Source: source.Addr().Unmap().WithZone(""), Principal: c.principal.String(), ClientID: c.id.String()}
	if c.listener.info.Protocol == Pulsar {
		subject.ClientID = c.software.String()
	}
	return subject
}
