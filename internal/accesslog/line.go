package accesslog

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	"culvert/internal/observe"
	"culvert/internal/rule"
)

// maxNames bounds the topics, and the groups, on one line.
const maxNames = 100

// Selector chooses the requests that are logged.
type Selector struct {
	rule.Match
	// Audit narrows the choice to logins, refusals and changes to the cluster.
	Audit bool
}

func (s *Selector) selects(a *observe.Access) bool {
	return (!s.Audit || isAudited(a)) && s.Selects(a.Subject) &&
		s.API.Allow(a.API) && s.Topic.AllowAny(a.Topics...) && s.Group.AllowAny(a.Groups...) && s.Broker.AllowAny(a.Brokers...)
}

// isAudited goes by the names of both protocols, which have none in common.
func isAudited(a *observe.Access) bool {
	isLogin := a.API == "SASLAuthenticate" || a.API == "CONNECT"
	isRefusal := a.API == "" || a.Refused || strings.HasSuffix(a.Outcome, "_AUTHORIZATION_FAILED") ||
		slices.Contains([]string{"AuthenticationError", "AuthorizationError", "HTTP 401", "HTTP 403"}, a.Outcome)
	return isLogin || isRefusal || a.Change || a.API == "UNSUBSCRIBE" || a.API == "SEEK"
}

// line is the format of the log.
type line struct {
	Time       string   `json:"time"`
	Listener   string   `json:"listener"`
	Source     string   `json:"source"`
	ClientID   string   `json:"client_id,omitempty"`
	Software   string   `json:"software,omitempty"`
	Principal  string   `json:"principal,omitempty"`
	API        string   `json:"api,omitempty"`
	Version    int16    `json:"version,omitempty"`
	Topics     []string `json:"topics,omitempty"`
	MoreTopics int      `json:"more_topics,omitempty"`
	Groups     []string `json:"groups,omitempty"`
	MoreGroups int      `json:"more_groups,omitempty"`
	Brokers    []string `json:"brokers,omitempty"`
	BytesIn    int      `json:"bytes_in,omitempty"`
	BytesOut   int      `json:"bytes_out,omitempty"`
	Millis     float64  `json:"duration_ms"`
	Outcome    string   `json:"outcome"`
	Rule       string   `json:"rule,omitempty"`
	Cause      string   `json:"cause,omitempty"`
}

// For returns what a listener reports to. With selectors, it logs only the
// requests that one of them chooses.
func (f *File) For(listener string, only []Selector) func(*observe.Access) {
	return func(a *observe.Access) {
		if len(only) > 0 && !slices.ContainsFunc(only, func(s Selector) bool { return s.selects(a) }) {
			return
		}
		l := line{
			Time: time.Now().UTC().Format("2006-01-02T15:04:05.000Z"), Listener: listener,
			Source: a.Source, ClientID: a.ID, Software: a.Software, Principal: a.Principal,
			API: a.API, Version: a.Version, Brokers: a.Brokers, BytesIn: a.BytesIn, BytesOut: a.BytesOut,
			Millis: float64(a.Duration.Microseconds()) / 1000, Outcome: a.Outcome, Rule: a.Rule, Cause: a.Cause,
		}
		l.Topics, l.MoreTopics = bounded(a.Topics)
		l.Groups, l.MoreGroups = bounded(a.Groups)
		text, _ := json.Marshal(l) // Strings and finite numbers cannot fail.
		f.add(text)
	}
}

func bounded(names []string) (kept []string, more int) {
	for _, name := range names[:min(len(names), maxNames)] {
		kept = append(kept, observe.Shorten(name))
	}
	return kept, len(names) - len(kept)
}
