package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"culvert/internal/kafka/api"
	kafkawire "culvert/internal/kafka/wire"
	"culvert/internal/pulsar/rehearsal"
	pulsarwire "culvert/internal/pulsar/wire"
	"culvert/internal/rule"
)

// This file checks rules and selectors against the protocol of their listener,
// and gives the names in them the spelling that requests have.

// ForKafka returns the rules as a Kafka listener takes them.
func (r Rules) ForKafka(rehearse bool) ([]rule.Rule, error) {
	err := (&Listener{Rules: r, Rehearse: rehearse}).checkRequests(adaptToKafka, checkKafkaRule)
	return r.Plain(), err
}

// checkRequests applies adapt to each rule and selector, and check to each rule.
func (l *Listener) checkRequests(adapt func(*rule.Match) error, check func(*rule.Rule) error) (err error) {
	for i := range l.Rules {
		r := &l.Rules[i].Rule
		wrong := adapt(&r.Match)
		if wrong == nil {
			wrong = check(r)
		}
		if wrong == nil && r.Fault != (rule.Fault{}) && !l.Rehearse {
			wrong = errors.New("it would harm clients on purpose; allow that with --rehearse")
		}
		if wrong != nil {
			err = errors.Join(err, problem("rules", "the rule %q: %w", r.Text, wrong))
		}
	}
	for i := range l.AccessLogOnly {
		wrong := adapt(&l.AccessLogOnly[i].Match)
		if wrong != nil {
			err = errors.Join(err, problem("access-log-only", "%w", wrong))
		}
	}
	return err
}

// spellAPIs replaces the patterns with the names that they fit in any case.
func spellAPIs(m *rule.Match, names []string) error {
	var spelt rule.Patterns
	for _, pattern := range m.API {
		before := len(spelt)
		for _, name := range names {
			if rule.Pattern(strings.ToLower(string(pattern))).Fits(strings.ToLower(name)) {
				spelt = append(spelt, rule.Pattern(name))
			}
		}
		if len(spelt) == before {
			return fmt.Errorf("no API is called %q; the closest is %s", pattern, closest(string(pattern), names))
		}
	}
	m.API = spelt
	return nil
}

func kafkaAPIs(keep func(*api.Descriptor) bool) (names []string) {
	for _, d := range api.Descriptors() {
		if keep(d) {
			names = append(names, kafkawire.API{Key: d.Key}.Name())
		}
	}
	return names
}

func adaptToKafka(m *rule.Match) error {
	for _, broker := range m.Broker {
		_, err := strconv.ParseUint(string(broker), 10, 31)
		if err != nil && broker != "*" {
			return fmt.Errorf("%q is not a broker's id; give a number, as in broker=1", broker)
		}
	}
	return spellAPIs(m, kafkaAPIs(func(*api.Descriptor) bool { return true }))
}

func checkKafkaRule(r *rule.Rule) error {
	refuses := r.Verdict != rule.NoVerdict || r.Fault.Error != "" || r.Fault.Down
	reachable := kafkaAPIs(func(d *api.Descriptor) bool { return d.Service != api.Login && (d.Service != api.Greeting || !refuses) })
	if !r.API.AllowAny(reachable...) {
		return errors.New("it would never act, since no rule sees a login or refuses ApiVersions; to shut clients out, leave api away")
	}
	if r.Fault.Error == "" {
		return nil
	}
	codes := kafkaErrors()
	name := strings.ToUpper(r.Fault.Error)
	r.Fault.Code = codes[name]
	if r.Fault.Code == 0 {
		return fmt.Errorf("no error is called %q; the closest is %s", r.Fault.Error, closest(name, slices.Sorted(maps.Keys(codes))))
	}
	return nil
}

// kafkaErrors returns the error codes by their names, former ones included.
func kafkaErrors() map[string]int16 {
	codes := map[string]int16{}
	for code := range int16(1000) {
		if known := kerr.TypedErrorForCode(code); known != nil {
			codes[known.Message], codes[kafkawire.ErrorName(known.Code)] = known.Code, known.Code
		}
	}
	return codes
}

// adaptToPulsar lets a topic's short name stand for its full one and its partitions.
func adaptToPulsar(m *rule.Match) error {
	var topics rule.Patterns
	for _, topic := range m.Topic {
		if !strings.HasPrefix(string(topic), "*") {
			topic = rule.Pattern(pulsarwire.FullTopic(string(topic)))
		}
		topics = append(topics, topic, topic+"-partition-*")
	}
	m.Topic = topics
	return spellAPIs(m, append(rehearsal.Commands(), "HTTP"))
}

func checkPulsarRule(r *rule.Rule) error {
	switch f := r.Fault; {
	case r.Verdict != rule.NoVerdict && r.NamesRequests():
		return errors.New("a Pulsar listener allows or denies only whole clients; remove api, topic and group")
	case f.Error != "" || f.Down || f.Throttle > 0:
		return errors.New("the faults of a Pulsar listener are delay, close, silence and lose-answer")
	case f.LoseAnswer && !r.API.Allow(pulsarwire.Send.String()):
		return errors.New("a Pulsar listener loses only the answer to SEND")
	case !r.API.AllowAny(rehearsal.Commands()...):
		return errors.New("it would never act, since no rule sees HTTP requests")
	}
	return nil
}
