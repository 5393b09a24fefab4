// Package web serves the brokers' HTTP interfaces on Culvert's own port: the
// admin API, lookups, WebSocket and /status.html.
//
// It follows the brokers' redirects itself and answers each lookup with
// Culvert's address, so a client is never sent to a broker.
package web

import (
	"errors"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"time"

	"culvert/internal/observe"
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

// ServeHTTP admits a request and relays it.
func (c *connection) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	start := time.Now()
	c.observed.SetSoftware(r.UserAgent())
	defer func() {
		c.observed.Request(observe.Request{API: "HTTP", Broker: observe.NoBroker, Duration: time.Since(start)})
	}()
	r = r.Clone(r.Context())
	c.boundBody(r)

	scope, served := scopeOf(r)
	if !served {
		http.Error(w, "Culvert serves /admin, /lookup, /topics, /ws and /status.html", http.StatusNotFound)
		return
	}
	// The login is edited in Rewrite, after the headers that the client's
	// Connection header lists have been removed, so it cannot remove ours.
	var refusal error
	relay := &httputil.ReverseProxy{
		Rewrite: func(pr *httputil.ProxyRequest) {
			pr.SetXForwarded()
			pr.Out.URL.RawQuery = pr.In.URL.RawQuery
			var role string
			role, refusal = c.options.Login.AdmitHTTP(pr.Out, login.CertificateOf(c.client.Conn), scope)
			c.observed.SetPrincipal(role)
			if isLookup(r) {
				c.prepareLookup(pr.Out)
			}
		},
		Transport: roundTripper(func(out *http.Request) (*http.Response, error) {
			if refusal != nil {
				return nil, refusal
			}
			return c.brokers.send(out)
		}),
		ModifyResponse: func(response *http.Response) error { return c.hideBrokers(r, response) },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if refusal != nil && !errors.Is(refusal, login.ErrOwnToken) {
				c.refuse(w, refusal)
			} else {
				c.fail(w, r, err)
			}
		},
		ErrorLog: slog.NewLogLogger(c.log.Handler(), slog.LevelDebug),
	}
	relay.ServeHTTP(w, r)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (c *connection) refuse(w http.ResponseWriter, err error) {
	c.log.Warn("refused a login", "error", err)
	c.observed.Fault(observe.Fault{Kind: observe.LoginRefused, Detail: err.Error()})
	http.Error(w, err.Error(), http.StatusUnauthorized)
}

// fail leaves the cause to the log, since it may name a broker.
func (c *connection) fail(w http.ResponseWriter, r *http.Request, err error) {
	if r.Context().Err() != nil {
		return
	}
	c.log.Warn("failed an HTTP request", "method", r.Method, "error", err)
	c.observed.Fault(observe.Fault{Kind: observe.Surfaced, Detail: err.Error()})
	_, lost := errors.AsType[*brokerError](err)
	if lost && strings.HasPrefix(r.UserAgent(), "Pulsar") {
		// Pulsar's clients retry a lost connection, as they would directly, but no status.
		panic(http.ErrAbortHandler)
	}
	http.Error(w, "Culvert got no answer to this from a broker; its log says why", http.StatusBadGateway)
}
