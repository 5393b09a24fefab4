package pulsar_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"

	"culvert/internal/observe"
	"culvert/internal/pulsar"
	"culvert/internal/pulsar/pulsartest"
	"culvert/internal/pulsar/wire"
)

const fullTopic = "persistent://public/default/t"

func (p *proxy) shown() observe.ClientStatus {
	synctest.Wait()
	return p.observer.Clients()[0]
}

func TestEveryProducerAndConsumerIsShown(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		p := r.proxy(pulsar.Options{})
		client := p.connect(data("c", 0))
		r.granted(client.Call(producer("p", wire.AccessShared)))
		r.granted(client.Call(producerOf("u", 2)))
		r.granted(client.Call(producerOf("closed", 3)))
		r.granted(client.Call(about(wire.CloseProducer, 3)))
		r.granted(client.Call(consumer(wire.SubExclusive)))
		want := []observe.Role{
			{Name: "c", Topic: fullTopic, Subscription: "s", Broker: broker0},
			{Name: "generated-1", Topic: "persistent://public/default/u", Broker: broker0},
			{Name: "p", Topic: fullTopic, Broker: broker0},
		}
		if got := p.shown(); !slices.Equal(got.Roles, want) || got.Broker != broker0 {
			r.Errorf("the connection to %q shows %v", got.Broker, got.Roles)
		}

		refusal := about(wire.SendError, 1)
		refusal.Body = refusal.Body.WithUint(wire.SendErrorCode, uint64(wire.PersistenceError))
		r.PeersOf("c")[0].Send(refusal)
		client.First(wire.SendError)
		if got := p.shown().Troubles; len(got) != 1 || got[0].Error != "PersistenceError" || got[0].Topic != fullTopic || got[0].Role != "p" {
			r.Errorf("a refused message shows as %+v", got)
		}
	})
}

func TestRequestsAreCountedUnderTheirBroker(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		p := r.proxy(pulsar.Options{})
		r.granted(p.connect(hello("c")).Call(lookup("t1")))
		r.granted(p.connect(data("c", 0)).Call(producer("p", wire.AccessShared)))
		r.refused(p.connect(data("c", 0)).Call(producer("p", wire.AccessShared)), wire.ProducerBusy)
		got := map[string][2]uint64{}
		for _, part := range p.observer.Parts() {
			got[part.API+" "+part.Broker] = [2]uint64{part.Latency.Count(), part.Errors["ProducerBusy"]}
		}
		for name, want := range map[string][2]uint64{"LOOKUP " + broker0: {1}, "LOOKUP " + broker1: {1}, "PRODUCER " + broker0: {2, 1}} {
			if got[name] != want {
				r.Errorf("%s has %v requests and errors, want %v", name, got[name], want)
			}
		}
	})
}

func TestEvictionNamesTheProducerThatCameBack(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		p, again := r.proxy(pulsar.Options{}), producer("p", wire.AccessShared)
		ghost := p.connect(data("c", 0))
		r.granted(ghost.Call(again))
		r.granted(ghost.Call(producerOf("u", 2)))
		cut(ghost)
		again.Body = again.Body.WithUint(wire.ProducerEpoch, 1)
		r.granted(p.connect(data("c", 0)).Call(again))
		synctest.Wait()
		if got := p.observer.Events(); len(got) != 1 || got[0].Kind != observe.GhostEvicted || got[0].Role != "p" || got[0].Topic != fullTopic {
			r.Errorf("reported %+v", got)
		}
	})
}

func TestFailedHTTPRequestIsShown(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		r.serveWeb(web0, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) })
		p := r.webProxy(pulsar.Options{}, web0)
		r.fetch(http.StatusForbidden, http.MethodGet, p.address, "/admin/v2/tenants", nil)
		if got := p.shown().Troubles; len(got) != 1 || got[0].Error != "HTTP 403" {
			r.Errorf("a refused request shows as %+v", got)
		}
	})
}

// tapped copies what is read from a connection.
type tapped struct {
	net.Conn
	input io.Reader
}

func (c tapped) Read(p []byte) (int, error) { return c.input.Read(p) }

func TestInterceptSeesAllOfTheBinaryProtocolAndNoHTTP(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		var seen bytes.Buffer
		r.serveWeb(web0, describing)
		p := r.webProxy(pulsar.Options{Intercept: func(_ context.Context, conn net.Conn, _ *observe.Client) net.Conn {
			return tapped{conn, io.TeeReader(conn, &seen)}
		}}, web0)
		r.fetch(http.StatusOK, http.MethodGet, p.address, "/status.html", nil)
		p.connect(hello("c"))
		synctest.Wait()
		if want := (wire.Command{Type: wire.Connect, Body: hello("c")}).Frame(); !bytes.Equal(seen.Bytes(), want) {
			r.Errorf("saw %q, want %q", seen.Bytes(), want)
		}
	})
}
