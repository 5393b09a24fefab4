package doctor

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"
	"unicode"
)

// Health is the verdict on a cluster.
type Health string

// The verdicts.
const (
	Healthy  Health = "healthy"  // Nothing is wrong.
	Degraded Health = "degraded" // Culvert can serve, but something is wrong
	Unusable Health = "unusable" // No broker can be used.
)

// Outcome is how a step ended.
type Outcome string

// The outcomes. The steps after a failed one are not listed.
const (
	Passed  Outcome = "ok"
	Failed  Outcome = "failed"
	Skipped Outcome = "skipped"
)

const (
	stepDNS      = "dns"
	stepTCP      = "tcp"
	stepTLS      = "tls"
	stepVersions = "versions"
	stepLogin    = "login"
	stepMetadata = "metadata"
	stepLookup   = "lookup"
)

// Report is the result of a run, as text through String or as JSON.
type Report struct {
	// Listener is the name of the one in a config file that the report is about.
	Listener  string   `json:"listener,omitempty"`
	Protocol  string   `json:"protocol"`
	Health    Health   `json:"health"`
	ClusterID string   `json:"cluster_id,omitempty"`
	Brokers   []Broker `json:"brokers"`
	// Problems are those of the cluster as a whole.
	Problems []string `json:"problems,omitempty"`
	// Notes are worth knowing, and leave Health alone.
	Notes []string `json:"notes,omitempty"`

	steps []string
	// leftToClients is set if a login that clients bring kept the brokers from being listed.
	leftToClients *clientsLogIn
}

// Broker is what was found at one address.
type Broker struct {
	// ID is a Kafka broker's node id.
	ID      string `json:"id,omitempty"`
	Address string `json:"address"`
	// MappedTo is what was dialled, where a map redirects Address.
	MappedTo string `json:"mapped_to,omitempty"`
	Rack     string `json:"rack,omitempty"`
	// Seed is set for an address that the operator gave, and Advertised for
	// one that the cluster named.
	Seed       bool   `json:"seed"`
	Advertised bool   `json:"advertised"`
	Steps      []Step `json:"steps"`
	// Problem is empty when every step passed. It continues a sentence that
	// begins with the broker's name.
	Problem string `json:"problem,omitempty"`
	Fix     string `json:"fix,omitempty"`
	// Leads holds partitions by topic. A Pulsar topic has none listed.
	Leads Partitions `json:"leads,omitempty"`
}

// Step is one check of one broker.
type Step struct {
	Name    string  `json:"name"`
	Outcome Outcome `json:"outcome"`
	Detail  string  `json:"detail,omitempty"`
	Seconds float64 `json:"seconds,omitempty"`
}

// Partitions lists partitions by topic.
type Partitions map[string][]int32

// Bounds on how much of a Partitions is spelled out in text.
const (
	topicsShown     = 6
	partitionsShown = 8
)

func (p Partitions) String() string {
	var topics []string
	for _, topic := range slices.Sorted(maps.Keys(p)) {
		if len(p[topic]) > 0 {
			topic += " [" + abridge(p[topic], partitionsShown, " ") + "]"
		}
		topics = append(topics, topic)
	}
	return abridge(topics, topicsShown, ", ")
}

func abridge[T any](items []T, shown int, separator string) string {
	var texts []string
	for _, item := range items[:min(len(items), shown)] {
		texts = append(texts, fmt.Sprint(item))
	}
	if len(items) > shown {
		texts = append(texts, fmt.Sprintf("and %d more", len(items)-shown))
	}
	return strings.Join(texts, separator)
}

// conclude adds the examined addresses that the cluster did not name, and
// gives the verdict.
func (r Report) conclude(s *survey) Report {
	for _, e := range s.exams {
		r.Notes = append(r.Notes, e.notes...)
		r.leftToClients = cmp.Or(r.leftToClients, e.leftToClients)
		if !slices.ContainsFunc(r.Brokers, func(b Broker) bool { return b.Address == e.Address }) {
			r.Brokers = append(r.Brokers, e.Broker)
		}
	}
	if s.Listener != nil {
		s.Listener.examine(&r)
	}
	working, _ := r.working()
	switch {
	case working == 0 && r.leftToClients == nil:
		r.Health = Unusable
	case len(r.Problems) > 0 || slices.ContainsFunc(r.Brokers, Broker.failed):
		r.Health = Degraded
	default:
		r.Health = Healthy
	}
	return r
}

func (b Broker) failed() bool { return b.Problem != "" }

// working counts the advertised brokers. A seed under another name does not
// count, as no record would travel through it.
func (r Report) working() (working, advertised int) {
	for _, b := range r.Brokers {
		if b.Advertised {
			advertised++
			if !b.failed() {
				working++
			}
		}
	}
	return working, advertised
}

// String gives a table of the steps, a paragraph for each failure, and the verdict.
func (r Report) String() string {
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	line(table, "BROKER\t%s\t", strings.ToUpper(strings.Join(r.steps, "\t")))
	for _, b := range r.Brokers {
		cells, versions := make([]string, len(r.steps)), ""
		for i, step := range b.Steps {
			cells[i] = map[Outcome]string{Passed: "ok", Failed: "FAILED", Skipped: "-"}[step.Outcome]
			if step.Name == stepVersions && step.Outcome == Passed {
				versions = step.Detail
			}
		}
		line(table, "%s\t%s\t%s", b.name(), strings.Join(cells, "\t"), versions)
	}
	_ = table.Flush()

	for _, b := range r.Brokers {
		if !b.failed() {
			continue
		}
		line(&out, "")
		line(&out, "%s %s.", b.name(), b.Problem)
		if len(b.Leads) > 0 {
			line(&out, "  It leads %s.", b.Leads)
		}
		if b.Fix != "" {
			line(&out, "  %s", b.Fix)
		}
	}
	for _, paragraph := range append(slices.Concat(r.Problems, r.Notes), r.verdict()) {
		line(&out, "")
		line(&out, "%s", paragraph)
	}
	return trailingSpace.ReplaceAllString(out.String(), "")
}

var trailingSpace = regexp.MustCompile(`(?m) +$`)

func (b Broker) name() string {
	address := b.Address
	if b.MappedTo != "" {
		address += " via " + b.MappedTo
	}
	if !b.Advertised {
		return "Seed " + address
	}
	if b.ID != "" {
		address = b.ID + " at " + address
	}
	return "Broker " + address
}

func (r Report) verdict() string {
	working, advertised := r.working()
	health := strings.ToUpper(string(r.Health[:1])) + string(r.Health[1:])
	switch {
	case r.leftToClients != nil:
		return fmt.Sprintf("%s as far as the login, which clients bring themselves. To examine every broker, %s.", health, r.leftToClients.howToGoOn)
	case advertised == 0:
		return "Unusable: no seed named the cluster's brokers."
	}
	verdict := fmt.Sprintf("%s: %d of %d brokers passed every step", health, working, advertised)
	if working == advertised && r.Health != Healthy {
		return verdict + ", but see the problems above."
	}
	return verdict + "."
}

// line writes one line, and keeps what a broker sent from steering the terminal.
func line(out io.Writer, format string, args ...any) {
	_, _ = fmt.Fprintln(out, strings.Map(func(r rune) rune {
		if r != '\t' && !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, fmt.Sprintf(format, args...)))
}
