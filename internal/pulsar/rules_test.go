package pulsar_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"culvert/internal/pulsar"
	"culvert/internal/pulsar/login"
	"culvert/internal/pulsar/pulsartest"
	"culvert/internal/pulsar/wire"
	"culvert/internal/rule"
)

func denial(principal rule.Pattern) []rule.Rule {
	return []rule.Rule{{Text: "denial", Match: rule.Match{Principal: rule.Patterns{principal}}, Verdict: rule.Deny}}
}

func TestRuleRefusesAPrincipal(t *testing.T) {
	for name, options := range map[string]pulsar.Options{"pass-through": {Login: login.Options{RoleClaim: "sub"}}, "proxy role": proxyRole()} {
		t.Run(name, func(t *testing.T) {
			scripted(t, pulsartest.Settings{}, func(r *rig) {
				r.serveWeb(web0, describing)
				p, alice, bob := r.webProxy(options, web0), r.sign("alice", time.Hour), r.sign("bob", time.Hour)
				p.rules.Replace(denial("bob"))
				_, answer := p.try(withToken(data("c", 0), bob))
				r.refused(answer, wire.NotAllowedError)
				r.fetch(http.StatusForbidden, http.MethodGet, p.address, "/admin/v2/tenants", nil, "Authorization", "Bearer "+bob)
				r.fetch(http.StatusOK, http.MethodGet, p.address, "/admin/v2/tenants", nil, "Authorization", "Bearer "+alice)

				client := p.connect(withToken(data("alice", 0), alice))
				p.rules.Replace(denial("*"))
				client.Send(about(wire.Send, 1))
				r.takes(0, 0, func() { <-client.Closed })
				if len(r.at(broker0, wire.Send)) > 0 {
					r.Error("a message passed after the reload")
				}
				r.fetch(http.StatusOK, http.MethodGet, p.address, "/status.html", nil)
			})
		})
	}
}

func TestRefusedTokenKeepsNoConnectionOfItsRole(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		r.serveWeb(web0, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) })
		p, token := r.webProxy(pulsar.Options{Login: login.Options{RoleClaim: "sub"}}, web0), r.sign("alice", time.Hour)
		p.rules.Replace([]rule.Rule{{Text: "limit", Limits: rule.Limits{Connections: 1, Per: rule.PerPrincipal}}})
		r.fetch(http.StatusUnauthorized, http.MethodGet, p.address, "/admin/v2/tenants", nil, "Authorization", "Bearer "+token+"x")
		time.Sleep(time.Second)
		p.connect(withToken(data("c", 0), token))
	})
}

func TestRuleLimitsBytesInEachDirection(t *testing.T) {
	const bytes, rate = 40 * 100 << 10, 40 << 10
	const least, most = (bytes/rate - 5) * time.Second, (bytes/rate + 1) * time.Second
	limit := []rule.Rule{{Text: "limit", Limits: rule.Limits{BytesPerSecond: rate}}}
	for _, kind := range []wire.Type{wire.Send, wire.Delivery} {
		scripted(t, usualBrokers, func(r *rig) {
			p := r.proxy(pulsar.Options{})
			p.rules.Replace(limit)
			client := p.connect(data("c", 1))
			from, to := client, r.PeersOf("c")[0]
			if kind == wire.Delivery {
				from, to = to, from
			}
			r.takes(least, most, func() {
				flood(from, kind)
				from.Send(wire.Command{Type: wire.Flow})
				r.granted(to.First(wire.Flow))
			})
			if pongs := len(client.All(wire.Pong)); !client.Open() || pongs < int(least.Seconds()) {
				r.Errorf("open: %v, after %d signs of life", client.Open(), pongs)
			}
		})
	}
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		r.serveWeb(web0, describing)
		p := r.webProxy(pulsar.Options{}, web0)
		p.rules.Replace(limit)
		r.takes(least, most, func() {
			r.fetch(http.StatusOK, http.MethodPut, p.address, "/admin/v3/packages", strings.NewReader(strings.Repeat("x", bytes)))
		})
	})
}
