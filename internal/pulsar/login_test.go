package pulsar_test

import (
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"culvert/internal/observe"
	"culvert/internal/pulsar"
	"culvert/internal/pulsar/login"
	"culvert/internal/pulsar/pulsartest"
	"culvert/internal/pulsar/wire"
)

var secret = []byte("thirty-two bytes of a secret key")

func (r *rig) sign(role string, life time.Duration) string {
	r.Helper()
	token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{"sub": role, "exp": time.Now().Add(life).Unix()}).SignedString(secret)
	r.check(err)
	return token
}

func proxyRole() pulsar.Options {
	return pulsar.Options{Login: login.Options{ProxyRole: &login.ProxyRole{Key: secret, Token: func() (string, error) { return "ours", nil }}}}
}

func credential(cmd wire.Command) string {
	return cmd.Body.Message(wire.AuthPayload).Text(wire.AuthPayloadData)
}

func TestBrokerAloneAdmitsAClient(t *testing.T) {
	settings := pulsartest.Settings{Accept: func(connect wire.Message) bool { return connect.Text(wire.ConnectAuthData) == "good" }}
	scripted(t, settings, func(r *rig) {
		p := r.proxy(pulsar.Options{})
		p.connect(withToken(hello("good"), "good"))
		for _, connect := range []wire.Message{hello("bad"), data("bad", 0)} {
			client := p.dial()
			client.Send(wire.Command{Type: wire.Connect, Body: withToken(connect, "bad")})
			client.Start(lookup("t"))
			r.refused(client.First(wire.Error), wire.AuthenticationError)
			<-client.Closed
		}
		for _, leg := range r.PeersOf("bad") {
			if len(leg.All(wire.Lookup)) > 0 {
				r.Error("a request got through before the login")
			}
		}
		if n := p.faults(observe.LoginRefused); n != 2 {
			r.Errorf("%d refusals were reported", n)
		}
	})
}

func TestMethodTLSDoesNotPassThrough(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		p := r.proxy(pulsar.Options{})
		for _, field := range []wire.Bytes{wire.ConnectAuthMethod, wire.ConnectOriginalMethod} {
			_, answer := p.try(hello("c").WithText(field, "tls"))
			r.refused(answer, wire.AuthenticationError)
		}
		if len(r.PeersOf("c")) > 0 {
			r.Error("the login reached a broker")
		}
	})
}

func TestOneRefreshServesEveryLeg(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		p := r.proxy(pulsar.Options{})
		for version, connect := range map[string]wire.Message{"lookups": hello("lookups"), "data": data("data", 0)} {
			client := p.connect(withToken(connect, "old"))
			client.Call(lookup("t1"))
			for _, leg := range r.PeersOf(version) {
				leg.Send(wire.NewAuth(wire.AuthChallenge, "token", wire.RefreshChallenge))
			}
			synctest.Wait()
			client.Send(wire.NewAuth(wire.AuthResponse, "token", "new"))
			for _, leg := range r.PeersOf(version) {
				if got := credential(leg.First(wire.AuthResponse)); got != "new" || len(client.All(wire.AuthChallenge)) != 1 {
					r.Errorf("%s: a broker got %q after %d challenges", version, got, len(client.All(wire.AuthChallenge)))
				}
			}
		}
	})
}

func TestExpiredCredentialIsRenewedForANewLeg(t *testing.T) {
	var valid atomic.Value
	valid.Store("old")
	settings := pulsartest.Settings{Accept: func(connect wire.Message) bool { return connect.Text(wire.ConnectAuthData) == valid.Load() }}
	scripted(t, settings, func(r *rig) {
		client := r.proxy(pulsar.Options{}).connect(withToken(hello("c"), "old"))
		valid.Store("new")
		found := client.Start(lookup("t1"))
		r.granted(client.First(wire.AuthChallenge))
		client.Send(wire.NewAuth(wire.AuthResponse, "token", "new"))
		r.granted(found())
	})
}

func TestLoginOfSeveralRoundsIdentifiesNobody(t *testing.T) {
	settings := pulsartest.Settings{Intercept: func(from *pulsartest.Peer, cmd wire.Command) bool {
		switch {
		case cmd.Type == wire.Connect && cmd.Body.Has(wire.ConnectAuthMethod):
			from.Send(wire.NewAuth(wire.AuthChallenge, "sasl", "who?"))
		case cmd.Type == wire.AuthResponse:
			from.Send(pulsartest.Connected())
		default:
			return false
		}
		return true
	}}
	scripted(t, settings, func(r *rig) {
		p := r.proxy(pulsar.Options{})
		logIn := func(user string) *pulsartest.Peer {
			client, _ := p.try(data(user, 60).WithText(wire.ConnectAuthMethod, "sasl"))
			client.Send(wire.NewAuth(wire.AuthResponse, "sasl", user))
			r.granted(client.First(wire.Connected))
			return client
		}
		alice := logIn("alice")
		r.granted(alice.Call(producer("p", wire.AccessShared)))
		cut(alice)
		r.refused(logIn("bob").Call(producer("p", wire.AccessShared)), wire.ProducerBusy)

		client, _ := p.try(hello("c").WithText(wire.ConnectAuthMethod, "sasl"))
		client.Send(lookup("t"))
		r.refused(client.First(wire.Error), wire.NotAllowedError)
		if got := p.observer.Requests(); !slices.ContainsFunc(got, func(s observe.Stats) bool { return s.Errors["NotAllowedError"] == 1 }) {
			r.Errorf("the refusal is not counted by its name: %+v", got)
		}

		// Nor may the rounds go on without end.
		client, _ = p.try(hello("c").WithText(wire.ConnectAuthMethod, "sasl"))
		for range 3 {
			client.SendRaw(pulsartest.FrameWith(wire.Command{Type: wire.Ping}, make([]byte, 200<<10)))
		}
		r.takes(0, 0, func() { <-client.Closed })
	})
}

func TestProxyRoleNamesTheClient(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		p, token := r.proxy(proxyRole()), r.sign("alice", time.Hour)
		p.connect(withToken(data("c", 0), token))
		got := r.PeersOf("c")[0].First(wire.Connect).Body
		if got.Text(wire.ConnectAuthData) != "ours" || got.Text(wire.ConnectOriginalPrincipal) != "alice" ||
			got.Text(wire.ConnectOriginalAuthData) != token || !got.Has(wire.ConnectProxyVersion) || p.observer.Clients()[0].Principal != "alice" {
			r.Errorf("the broker got %q", got)
		}

		unsigned, err := jwt.NewWithClaims(jwt.SigningMethodNone, jwt.MapClaims{"sub": "root"}).SignedString(jwt.UnsafeAllowNoneSignatureType)
		r.check(err)
		for _, connect := range []wire.Message{
			hello("bad"), withToken(hello("bad"), token+"x"), withToken(hello("bad"), unsigned),
			withToken(hello("bad"), r.sign("alice", -time.Second)), withToken(hello("bad"), r.sign("", time.Hour)),
			withToken(hello("bad"), token).WithText(wire.ConnectOriginalPrincipal, "root"),
			hello("bad").WithText(wire.ConnectAuthMethod, "tls"),
		} {
			_, answer := p.try(connect)
			r.refused(answer, wire.AuthenticationError)
		}
		if len(r.PeersOf("bad")) > 0 {
			r.Error("a refused login reached a broker")
		}
	})
}

func TestProxyRoleEnforcesExpiry(t *testing.T) {
	for role, stays := range map[string]bool{"alice": true, "root": false, "": false} {
		scripted(t, pulsartest.Settings{}, func(r *rig) {
			client := r.proxy(proxyRole()).connect(withToken(data("c", 0), r.sign("alice", time.Minute)))
			r.takes(time.Minute, time.Minute, func() { client.First(wire.AuthChallenge) })
			if role != "" {
				client.Send(wire.NewAuth(wire.AuthResponse, "token", r.sign(role, time.Hour)))
			}
			time.Sleep(61 * time.Second)
			if unasked := r.PeersOf("c")[0].All(wire.AuthResponse); client.Open() != stays || len(unasked) > 0 {
				r.Errorf("role %q: open is %v, and the broker got %v", role, client.Open(), unasked)
			}
		})
	}
}
