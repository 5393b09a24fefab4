package config

import (
	"fmt"
	"maps"
	"slices"

	"culvert/internal/accesslog"
	"culvert/internal/observe"
)

// Watching holds the settings for what a listener reports about its clients.
type Watching struct {
	AccessLogOnly []Selector `phrase:"" sep:";" placeholder:"MATCH" help:"Narrow the access log to requests that match, as in 'topic=orders principal=etl'. 'audit' is logins, refusals and changes to the cluster. Repeat it for more."`
	MetricLabels  []string   `placeholder:"LABEL" help:"Count usage by any of principal, client-id and topic."`
	MetricSeries  int        `default:"1000" help:"Limit on the combinations of those labels. Any more are counted as other."`
}

// Selector is a choice of requests for the access log, written as a phrase.
type Selector struct{ accesslog.Selector }

// UnmarshalText reads a phrase.
func (s *Selector) UnmarshalText(text []byte) error {
	words, err := splitPhrase(string(text))
	if err != nil {
		return err
	}
	*s = Selector{}
	for _, w := range words {
		switch {
		case w.key == "audit":
			err = setSwitch(&s.Audit, w.value)
		case matchKeys[w.key] != nil:
			err = setMatch(&s.Match, w)
		default:
			return fmt.Errorf("unknown key %q; %s", w.key, closestKey(w.key, append(slices.Sorted(maps.Keys(matchKeys)), "audit")))
		}
		if err != nil {
			return fmt.Errorf("%s: %w", w.key, err)
		}
	}
	return nil
}

// Selectors returns AccessLogOnly as package accesslog takes it.
func (w *Watching) Selectors() (selectors []accesslog.Selector) {
	for _, s := range w.AccessLogOnly {
		selectors = append(selectors, s.Selector)
	}
	return selectors
}

// UsageOptions maps the settings of the usage metrics.
func (w *Watching) UsageOptions() observe.UsageOptions {
	has := func(label string) bool { return slices.Contains(w.MetricLabels, label) }
	return observe.UsageOptions{Principal: has("principal"), ClientID: has("client-id"), Topic: has("topic"), MaxSeries: w.MetricSeries}
}

func (w *Watching) checkWatching() error {
	labels := []string{"principal", "client-id", "topic"}
	for _, label := range w.MetricLabels {
		if !slices.Contains(labels, label) {
			return problem("metric-labels", "%q is not a choice; use any of principal, client-id, topic", label)
		}
	}
	if w.MetricSeries == 0 {
		return problem("metric-series", "it cannot be zero; to count no usage, remove --metric-labels")
	}
	return nil
}
