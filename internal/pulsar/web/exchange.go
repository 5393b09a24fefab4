package web

import (
	"errors"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"strings"
	"time"

	"culvert/internal/observe"
	"culvert/internal/pulsar/login"
	"culvert/internal/pulsar/wire"
	"culvert/internal/rule"
)

// exchange is one request on its way through Culvert.
type exchange struct {
	*connection
	request *http.Request
	header  http.Header // It is that of the answer.
	scope   login.Scope
	role    string
	// refusal is set if the client's login keeps the request from the brokers.
	refusal error
	body    *spool
	status  int
	// answered is called when a broker has granted the request.
	answered func()
}

// ServeHTTP admits a request and relays it.
func (c *connection) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.observed.SetSoftware(r.UserAgent())
	scope, served := scopeOf(r)
	x := &exchange{connection: c, request: r.Clone(r.Context()), header: w.Header(), scope: scope, answered: c.noteQuestion(r)}
	defer x.finish(time.Now())
	c.boundBody(x.request)
	if !served {
		x.answer(w, http.StatusNotFound, "Culvert serves /admin, /lookup, /topics, /ws and /status.html")
		return
	}
	relay := &httputil.ReverseProxy{
		Rewrite: x.rewrite, Transport: x, ModifyResponse: x.present, ErrorHandler: x.fail,
		ErrorLog: slog.NewLogLogger(c.log.Handler(), slog.LevelDebug),
	}
	relay.ServeHTTP(w, x.request)
}

// rewrite edits the login. By then the headers that the client's Connection
// header lists have been removed, so the client cannot remove ours.
func (x *exchange) rewrite(pr *httputil.ProxyRequest) {
	pr.SetXForwarded()
	// A broker that trusts these builds its redirects from them, with the client's scheme in place of its own.
	pr.Out.Header.Del("X-Forwarded-Proto")
	pr.Out.Header.Del("X-Forwarded-Host")
	if !isWebSocket(pr.In) { // After an upgrade to HTTP/2, further requests would pass unchecked.
		pr.Out.Header.Del("Connection")
		pr.Out.Header.Del("Upgrade")
	}
	pr.Out.URL.RawQuery = pr.In.URL.RawQuery
	x.role, x.refusal = x.options.Login.AdmitHTTP(pr.Out, login.CertificateOf(x.client.Conn), x.scope)
	x.observed.SetPrincipal(x.role)
	if pass := x.client.Pass; x.refusal == nil && x.scope != login.Public && pass.Outdated(x.role, x.request.UserAgent()) {
		x.refusal = pass.Identify(x.request.Context(), x.role, x.request.UserAgent())
	}
	if isLookup(x.request) {
		x.prepareLookup(pr.Out)
	}
}

func isWebSocket(r *http.Request) bool {
	return strings.EqualFold(r.Header.Get("Upgrade"), "websocket")
}

// RoundTrip sends the edited request to the brokers.
func (x *exchange) RoundTrip(out *http.Request) (*http.Response, error) {
	if x.refusal != nil {
		return nil, x.refusal
	}
	if out.Body != nil {
		x.body = &spool{source: out.Body, ledger: x.client.Memory, allFiled: &x.brokers.filed}
	}
	return x.brokers.send(out, x.body)
}

// present prepares a broker's answer for the client.
func (x *exchange) present(response *http.Response) error {
	x.status = response.StatusCode
	if x.status == http.StatusUnauthorized && x.role != "" {
		// The rules have counted the connection under a role that is not the client's.
		response.Header.Set("Connection", "close")
		x.observed.SetPrincipal("")
	}
	if x.status == http.StatusOK {
		x.answered()
	}
	keepSpelling(response.Header, x.header)
	return x.hideBrokers(x.request, response)
}

func (x *exchange) answer(w http.ResponseWriter, status int, text string) {
	x.status = status
	http.Error(w, text, status)
}

func (x *exchange) refuse(w http.ResponseWriter) {
	refusal, ruled := errors.AsType[*rule.Refusal](x.refusal)
	if !ruled {
		x.answer(w, http.StatusUnauthorized, x.refusal.Error())
		return
	}
	w.Header().Set("Connection", "close") // A Pass judges only once under the same rules.
	x.answer(w, http.StatusForbidden, "a rule of Culvert's "+refusal.Reason)
}

// fail answers a request that no broker has. It leaves the cause to the log, since that may name a broker.
func (x *exchange) fail(w http.ResponseWriter, r *http.Request, err error) {
	if x.refusal != nil && !errors.Is(x.refusal, login.ErrOwnToken) {
		x.log.Warn("refused a login", "error", err)
		x.observed.Fault(observe.Fault{Kind: observe.LoginRefused, Detail: err.Error()})
		x.refuse(w)
		return
	}
	if r.Context().Err() != nil {
		return
	}
	x.log.Warn("failed an HTTP request", "method", r.Method, "error", err)
	x.observed.Fault(observe.Fault{Kind: observe.Surfaced, Detail: err.Error()})
	_, lost := errors.AsType[*brokerError](err)
	if lost && strings.HasPrefix(r.UserAgent(), "Pulsar") {
		// Pulsar's clients retry a lost connection, as they would directly, but no status.
		x.status = http.StatusBadGateway
		panic(http.ErrAbortHandler)
	}
	x.answer(w, http.StatusBadGateway, "Culvert got no answer to this from a broker; its log says why")
}

// finish frees the copy of the body, and reports the request.
func (x *exchange) finish(start time.Time) {
	if x.body != nil {
		x.body.free()
	}
	answered := observe.Request{API: wire.HTTP, Broker: observe.NoBroker, Duration: time.Since(start)}
	if x.status >= http.StatusBadRequest {
		answered.Code = int16(x.status)
	}
	answered.Detail = &observe.Detail{Change: x.request.Method != http.MethodGet && x.request.Method != http.MethodHead}
	x.observed.Request(answered)
}
