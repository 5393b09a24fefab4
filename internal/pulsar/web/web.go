// Package web serves the brokers' HTTP interfaces on Culvert's own port: the
// admin API, lookups, WebSocket and /status.html.
//
// It follows the brokers' redirects itself and answers each lookup with
// Culvert's address, so a client is never sent to a broker.
package web

import (
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"culvert/internal/extra"
	"culvert/internal/pulsar/login"
	"culvert/internal/pulsar/target"
	"culvert/internal/transport"
)

// Options configures a Proxy. Brokers, Dial and Log are required.
type Options struct {
	// Brokers are the web addresses of some brokers, all http or all https.
	Brokers []*url.URL
	// Dial reaches them, with TLS for https.
	Dial transport.Dial
	// Allowed bounds where a redirect may lead. Empty allows whatever a broker names.
	Allowed target.Rules
	// BrokerListener is the advertised listener to ask for in lookups.
	BrokerListener string
	// Advertise is the host:port that lookups give clients. Empty means the one that each has dialled.
	Advertise string
	Login     login.Options
	// Stall is how long a client may make no progress within a request.
	Stall time.Duration
	// Extra pays for the requests that are repeated at another broker.
	Extra *extra.Budget
	Log   *slog.Logger
}

// Proxy is safe for concurrent use.
type Proxy struct {
	options Options
	brokers *brokers
}

// New returns a proxy, which dials nothing before Serve.
func New(options Options) *Proxy { return &Proxy{options, newBrokers(options)} }

// CloseIdle ends the unused connections to brokers.
func (p *Proxy) CloseIdle() { p.brokers.transport.CloseIdleConnections() }

// Begins reports whether a connection's first four bytes are those of HTTP. No
// frame of the binary protocol is so large that its size could look like them.
func Begins(first [4]byte) bool {
	return slices.Contains([]string{"GET ", "PUT ", "POST", "DELE", "HEAD", "PATC", "OPTI"}, string(first[:]))
}

// scopes lists what is served, by the first segment of the path. The brokers'
// /metrics is left out: it names every topic, and usually needs no login.
var scopes = map[string]login.Scope{
	"admin": login.Delegated, "lookup": login.Delegated, "ws": login.Direct, "topics": login.Direct, "status.html": login.Public,
}

// scopeOf refuses a path with a ".." segment, since a broker would resolve it to another.
func scopeOf(r *http.Request) (scope login.Scope, served bool) {
	segments := strings.Split(strings.TrimPrefix(r.URL.Path, "/"), "/")
	climbs := slices.ContainsFunc(segments, func(s string) bool { return s == ".." || strings.HasPrefix(s, "..;") })
	scope, served = scopes[segments[0]]
	return scope, served && !climbs
}
