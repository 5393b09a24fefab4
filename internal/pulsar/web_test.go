package pulsar_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"culvert/internal/observe"
	"culvert/internal/pulsar"
	"culvert/internal/pulsar/pulsartest"
	"culvert/internal/pulsar/wire"
)

const web0, web1 = "10.0.0.1:8080", "10.0.0.2:8080"

// serveWeb runs a broker's web service.
func (r *rig) serveWeb(address string, handler http.HandlerFunc) {
	listener, err := r.network.Listen(address)
	r.check(err)
	server := &http.Server{Handler: handler}
	go server.Serve(listener) //nolint:errcheck // It ends with the test.
	r.Cleanup(func() { _ = server.Close() })
}

// redirecting reads the whole body first, as a broker does.
func redirecting(to string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		http.Redirect(w, r, "http://"+to+r.URL.RequestURI(), http.StatusTemporaryRedirect)
	}
}

// describing answers with all that it was sent.
func describing(w http.ResponseWriter, r *http.Request) {
	body := sha256.New()
	_, _ = io.Copy(body, r.Body)
	fmt.Fprintf(w, "%s %s body=%x login=%q for=%q method=%q", r.Method, r.URL.RequestURI(), body.Sum(nil),
		r.Header.Get("Authorization"), r.Header["X-Original-Principal"], r.Header.Get("X-Pulsar-Auth-Method-Name"))
}

func (r *rig) webProxy(options pulsar.Options, brokers ...string) *proxy {
	for _, broker := range brokers {
		options.WebBrokers = append(options.WebBrokers, &url.URL{Scheme: "http", Host: broker})
	}
	options.WebDial = r.network.From("10.1.0.1")
	return r.proxy(options)
}

// try makes one request that follows no redirect. headers are names and values in turn.
func (r *rig) tryHTTP(method, address, path string, body io.Reader, headers ...string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(r.Context(), method, "http://"+address+path, body)
	r.check(err)
	for ; len(headers) > 0; headers = headers[2:] {
		request.Header.Set(headers[0], headers[1])
	}
	transport := &http.Transport{DialContext: func(ctx context.Context, _, address string) (net.Conn, error) { return r.network.Dial(ctx, address) }}
	r.Cleanup(transport.CloseIdleConnections)
	return transport.RoundTrip(request)
}

// fetch is tryHTTP for a request that must get the status. It returns the body.
func (r *rig) fetch(status int, method, address, path string, body io.Reader, headers ...string) string {
	r.Helper()
	response, err := r.tryHTTP(method, address, path, body, headers...)
	r.check(err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	r.check(err)
	if response.StatusCode != status {
		r.Fatalf("%s %s: %s %s", method, path, response.Status, text)
	}
	return string(text)
}

func TestPausedConsumerSurvivesATwinThatLooksUpOverHTTP(t *testing.T) {
	scripted(t, usualBrokers, func(r *rig) {
		r.serveWeb(web0, describing)
		p := r.webProxy(pulsar.Options{}, web0)
		create := func(requestID uint64) *pulsartest.Peer {
			r.fetch(http.StatusOK, http.MethodGet, p.address, "/admin/v2/persistent/public/default/t/partitions?checkAllowAutoCreation=true", nil)
			r.fetch(http.StatusOK, http.MethodGet, p.address, "/lookup/v2/topic/persistent/public/default/t", nil)
			client := p.connect(hello("app"))
			r.granted(client.StartAs(requestID, consumer(pulsartest.SubShared))())
			return client
		}
		p.survivesPause(create(1), func() { create(40) })
	})
}

func TestPausedConsumerSurvivesATwinWhoseHTTPLookupIsSlow(t *testing.T) {
	scripted(t, usualBrokers, func(r *rig) {
		r.serveWeb(web0, func(http.ResponseWriter, *http.Request) { time.Sleep(3 * time.Second) })
		p := r.webProxy(pulsar.Options{}, web0)
		first := p.connect(hello("app"))
		r.granted(first.StartAs(1, consumer(pulsartest.SubShared))())
		p.survivesPause(first, func() {
			r.fetch(http.StatusOK, http.MethodGet, p.address, "/admin/v2/persistent/public/default/t/partitions", nil)
			r.fetch(http.StatusOK, http.MethodGet, p.address, "/lookup/v2/topic/persistent/public/default/t", nil)
			r.granted(p.connect(hello("app")).StartAs(40, consumer(pulsartest.SubShared))())
		})
	})
}

// exchangeRaw sends the text of a request that closes its connection, and returns that of the answer.
func (r *rig) exchangeRaw(address, request string) string {
	r.Helper()
	conn, err := r.network.Dial(r.Context(), address)
	r.check(err)
	defer conn.Close()
	fmt.Fprint(conn, request)
	text, err := io.ReadAll(conn)
	r.check(err)
	return string(text)
}

func TestPulsarsHeadersKeepTheirSpelling(t *testing.T) {
	spelled := http.Header{"X-Pulsar-PROPERTY": {`{"a": "b"}`}, "X-Pulsar-PROPERTY-myKey": {"1", "2"}, "X-Pulsar-PROPERTY-MYKEY": {"3"}}
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		r.serveWeb(web0, redirecting(web1))
		r.serveWeb(web1, func(w http.ResponseWriter, request *http.Request) {
			_, _ = io.Copy(io.Discard, request.Body)
			maps.Copy(w.Header(), spelled)
			fmt.Fprint(w, "payload\r\nX-Pulsar-not-a-header: x\r\n\r\n")
		})
		p := r.webProxy(pulsar.Options{}, web0)
		own := regexp.MustCompile(`(?im)^x-pulsar-.*$`)
		for _, request := range []string{
			"GET /admin/x HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n",
			"PUT /admin/x HTTP/1.1\r\nHost: a\r\nConnection: close\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\nx",
		} {
			got, direct := own.FindAllString(r.exchangeRaw(p.address, request), -1), own.FindAllString(r.exchangeRaw(web1, request), -1)
			if len(direct) != 5 || !slices.Equal(got, direct) {
				r.Errorf("%.3s got %q, and directly %q", request, got, direct)
			}
		}
	})
}

func TestBrokerIsToldOnlyTheClientsAddress(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		r.serveWeb(web0, func(w http.ResponseWriter, request *http.Request) { _ = request.Header.Write(w) })
		got := r.fetch(http.StatusOK, http.MethodGet, r.webProxy(pulsar.Options{}, web0).address, "/admin/x", nil,
			"X-Forwarded-For", "forged", "X-Forwarded-Proto", "https", "Connection", "Upgrade", "Upgrade", "h2c")
		if !strings.Contains(got, "X-Forwarded-For: ") || strings.Count(got, "X-Forwarded-") != 1 || strings.Contains(got, "forged") || strings.Contains(got, "Upgrade") {
			r.Errorf("the broker got:\n%s", got)
		}
	})
}

func TestWebDialThatTimesOutIsRepeated(t *testing.T) {
	for _, paused := range []string{web0, web1} {
		scripted(t, pulsartest.Settings{}, func(r *rig) {
			r.serveWeb(web0, redirecting(web1))
			r.serveWeb(web1, describing)
			p := r.proxy(pulsar.Options{WebBrokers: []*url.URL{{Scheme: "http", Host: web0}}, WebDial: r.impatientDial})
			want := r.fetch(http.StatusOK, http.MethodPost, web1, "/admin/x", strings.NewReader("body"))
			r.network.At(paused).Blackhole()
			time.AfterFunc(16*time.Second, r.network.At(paused).Restore)
			r.takes(16*time.Second, 20*time.Second, func() {
				if got := r.fetch(http.StatusOK, http.MethodPost, p.address, "/admin/x", strings.NewReader("body")); got != want {
					r.Errorf("the owner got %s, and directly %s", got, want)
				}
			})
		})
	}
}

func TestFrozenSeedHoldsUpOnlyTheFirstRequests(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		r.serveWeb(web0, describing)
		r.serveWeb(web1, describing)
		p := r.webProxy(pulsar.Options{}, web0, web1)
		r.network.At(web0).Freeze()
		time.AfterFunc(time.Minute, r.network.At(web0).Restore)
		get := func() { r.fetch(http.StatusOK, http.MethodGet, p.address, "/status.html", nil) }
		var first sync.WaitGroup
		first.Go(func() { r.takes(time.Minute, time.Minute, get) })
		time.Sleep(4 * time.Second)
		r.takes(0, 0, get)
		first.Wait()
	})
}

func TestHTTPLookupOvertakesAFrozenSeed(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		r.serveWeb(web0, describing)
		r.serveWeb(web1, describing)
		p := r.webProxy(pulsar.Options{}, web0, web1)
		r.network.At(web0).Freeze()
		defer r.network.At(web0).Restore()
		for _, wait := range []time.Duration{time.Second, 0} {
			r.takes(wait, wait, func() { r.fetch(http.StatusOK, http.MethodGet, p.address, "/lookup/v2/topic/persistent/a/b/c", nil) })
		}
	})
}

func TestRedirectIsFollowedWithTheBody(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		r.serveWeb(web0, redirecting(web1))
		r.serveWeb(web1, describing)
		p := r.webProxy(pulsar.Options{}, "10.0.0.7:8080", web0)
		const path = "/admin/v2/persistent/a/b/c%2Fd/unload?authoritative=false&x=%3B;y"
		for _, size := range []int{0, 10, 1 << 20, 9<<20 + 1} {
			body := make([]byte, size)
			_, _ = rand.NewChaCha8([32]byte{}).Read(body)
			want := r.fetch(http.StatusOK, http.MethodPut, web1, path, bytes.NewReader(body), "Authorization", "Basic abc")
			for _, sent := range []io.Reader{bytes.NewReader(body), io.MultiReader(bytes.NewReader(body))} { // with a length, and chunked
				if got := r.fetch(http.StatusOK, http.MethodPut, p.address, path, sent, "Authorization", "Basic abc"); got != want {
					r.Errorf("the owner got %s, and directly %s", got, want)
				}
			}
		}
		r.granted(p.connect(hello("c")).Call(lookup("t")))
		if left, _ := os.ReadDir(os.TempDir()); len(left) > 0 {
			r.Errorf("%v was left behind", left)
		}
	})
}

func TestUploadThatCannotBeKeptFailsOnlyAtARedirect(t *testing.T) {
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "missing"))
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		r.serveWeb(web0, redirecting(web1))
		r.serveWeb(web1, describing)
		r.fetch(http.StatusOK, http.MethodPost, r.webProxy(pulsar.Options{}, web1).address, "/admin/x", bytes.NewReader(make([]byte, 2<<20)))
		p := r.webProxy(pulsar.Options{}, web0)
		r.fetch(http.StatusBadGateway, http.MethodPost, p.address, "/admin/x", bytes.NewReader(make([]byte, 2<<20)))
		if !strings.Contains(p.logged(), "TMPDIR") {
			r.Error("want the cause logged")
		}
	})
}

func TestBodiesStream(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		began, resume := make(chan struct{}), make(chan struct{})
		r.serveWeb(web0, func(w http.ResponseWriter, request *http.Request) {
			_, _ = io.CopyN(io.Discard, request.Body, 100<<10)
			close(began)
			_, _ = io.Copy(io.Discard, request.Body)
			_, _ = w.Write(make([]byte, 200<<10))
			<-resume
		})
		upload, uploading := io.Pipe()
		go func() {
			_, _ = uploading.Write(make([]byte, 200<<10))
			<-began
			_ = uploading.Close()
		}()
		r.takes(0, 0, func() {
			response, err := r.tryHTTP(http.MethodPost, r.webProxy(pulsar.Options{}, web0).address, "/admin/v3/packages", upload)
			r.check(err)
			defer response.Body.Close()
			_, err = io.CopyN(io.Discard, response.Body, 100<<10)
			r.check(err)
		})
		close(resume)
	})
}

func TestRedirectIsBounded(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		r.serveWeb(web0, redirecting(web1))
		r.serveWeb(web1, redirecting(web0))
		p := r.webProxy(pulsar.Options{Allowed: r.allow("10.0.0.0/24:7000")}, web0)
		text := r.fetch(http.StatusBadGateway, http.MethodGet, p.address, "/admin/x", nil)
		if r.dialled(web1) || strings.Contains(text, "10.0.0") || !strings.Contains(p.logged(), "--allow-brokers") {
			r.Errorf("the client was told %q", text)
		}
		p = r.webProxy(pulsar.Options{Allowed: r.allow("10.0.0.0/24:8080")}, web0)
		r.fetch(http.StatusBadGateway, http.MethodGet, p.address, "/admin/x", nil)
		if !strings.Contains(p.logged(), "redirected a request 20 times") {
			r.Error("want the loop logged")
		}
	})
}

func TestHTTPAnswersNameNoBroker(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		r.serveWeb(web0, redirecting(web1))
		r.serveWeb(web1, func(w http.ResponseWriter, request *http.Request) {
			switch {
			case strings.HasSuffix(request.URL.Path, "/t/bundle"):
				fmt.Fprint(w, "0x0_0x1")
			case request.URL.RawQuery == "listenerName=inside":
				fmt.Fprintf(w, `{"brokerUrl":"pulsar://%s","httpUrl":"http://%s","new":"%[1]s"}`, broker1, web1)
			default:
				http.Redirect(w, request, "http://"+web1+"/admin/?a=b", http.StatusFound)
			}
		})
		for advertise, path := range map[string]string{
			"": "/lookup/v2/topic/persistent/a/b/bundle?listenerName=mine", "front:1": "/lookup/v2/destination/persistent/a/c/b/t%2Fu",
		} {
			p := r.webProxy(pulsar.Options{BrokerListener: "inside", Advertise: advertise}, web0)
			text, found := r.fetch(http.StatusOK, http.MethodGet, p.address, path, nil), map[string]string{}
			r.check(json.Unmarshal([]byte(text), &found))
			if advertise == "" {
				advertise = p.address
			}
			if strings.Contains(text, "10.0.0") || found["brokerUrl"] != "pulsar://"+advertise || found["brokerUrlTls"] != "pulsar+ssl://"+advertise {
				r.Errorf("the lookup gave %s", text)
			}
		}
		p := r.webProxy(pulsar.Options{}, web0)
		response, err := r.tryHTTP(http.MethodGet, p.address, "/admin", nil)
		r.check(err)
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		if to := response.Header.Get("Location"); to != "/admin/?a=b" || strings.Contains(string(text), "10.0.0") {
			r.Errorf("the client was sent to %s, with %q", to, text)
		}
		if bundle := r.fetch(http.StatusOK, http.MethodGet, p.address, "/lookup/v2/topic/persistent/a/b/t/bundle", nil); bundle != "0x0_0x1" {
			r.Errorf("the bundle is %s", bundle)
		}
	})
}

func TestHTTPLogins(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		r.serveWeb(web0, describing)
		anonymous, certified := proxyRole(), pulsar.Options{}
		anonymous.Login.ProxyRole.AnonymousRole, certified.Login.OwnCertificate = "guest", true
		through, strict := r.webProxy(pulsar.Options{}, web0), r.webProxy(proxyRole(), web0)
		open, lending := r.webProxy(anonymous, web0), r.webProxy(certified, web0)
		alice := "Bearer " + r.sign("alice", time.Hour)
		for name, c := range map[string]struct {
			via     *proxy
			path    string
			headers []string
			status  int
			want    string
		}{
			"passes through":         {through, "/admin/x", []string{"Authorization", "Bearer x"}, 200, `login="Bearer x" for=[] method=""`},
			"forged, passing":        {through, "/admin/x", []string{"X-Original-Principal", "root"}, 401, "only a proxy"},
			"forged":                 {strict, "/admin/x", []string{"Authorization", alice, "X-Original-Principal", "root"}, 401, "only a proxy"},
			"verified":               {strict, "/admin/x", []string{"Authorization", alice}, 200, `login="` + alice + `" for=["alice"]`},
			"stripped as hop-by-hop": {open, "/admin/x", []string{"Connection", "X-Original-Principal"}, 200, `for=["guest"]`},
			"bad token":              {open, "/admin/x", []string{"Authorization", alice + "x"}, 401, "signature"},
			"no login":               {strict, "/lookup/x", nil, 401, "log in with"},
			"status":                 {strict, "/status.html", nil, 200, `login="" for=[]`},
			"anonymous":              {open, "/admin/x", nil, 200, `login="Bearer ours" for=["guest"]`},
			"WebSocket is not lent":  {open, "/ws/v2/x", nil, 200, `login="" for=[]`},
			"climbing out":           {open, "/admin/%2e%2e/ws/v2/x", nil, 404, "Culvert serves"},
			"metrics":                {through, "/metrics", nil, 404, "Culvert serves"},
			"certificate is ours":    {lending, "/admin/x", nil, 200, `method="none"`},
			"token beside it":        {lending, "/admin/x", []string{"Authorization", "Bearer x", "X-Pulsar-Auth-Method-Name", "tls"}, 200, `method="token"`},
			"method tls":             {lending, "/admin/x", []string{"X-Pulsar-Auth-Method-Name", "tls"}, 401, "cannot pass through"},
		} {
			if got := r.fetch(c.status, http.MethodGet, c.via.address, c.path, nil, c.headers...); !strings.Contains(got, c.want) {
				r.Errorf("%s: got %s, want %s", name, got, c.want)
			}
		}
		if n := strict.faults(observe.LoginRefused); n != 2 {
			r.Errorf("%d refusals were reported", n)
		}

		open.connect(data("guest", 0).WithText(wire.ConnectAuthMethod, "none"))
		if role := r.PeersOf("guest")[0].First(wire.Connect).Body.Text(wire.ConnectOriginalPrincipal); role != "guest" {
			r.Errorf("a binary client without a login is %q", role)
		}
		_, answer := open.try(withToken(data("bad", 0), "x"))
		r.refused(answer, wire.AuthenticationError)
	})
}

func TestUpgradePassesUntilTheDrain(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		r.serveWeb(web0, func(w http.ResponseWriter, _ *http.Request) {
			conn, buffered, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			_, _ = io.Copy(conn, buffered)
		})
		p := r.webProxy(pulsar.Options{}, web0)
		response, err := r.tryHTTP(http.MethodGet, p.address, "/ws/v2/reader", nil, "Connection", "Upgrade", "Upgrade", "websocket")
		r.check(err)
		defer response.Body.Close()
		time.Sleep(time.Hour)
		fmt.Fprint(response.Body.(io.Writer), "echo")
		echo := make([]byte, 4)
		_, err = io.ReadFull(response.Body, echo)
		if err != nil || string(echo) != "echo" {
			r.Errorf("got %q, %v", echo, err)
		}
		r.takes(0, time.Second, p.server.Drain)
	})
}

func TestDrainAnswersAnHTTPRequest(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		r.serveWeb(web0, func(_ http.ResponseWriter, request *http.Request) {
			if request.Method == http.MethodPut {
				time.Sleep(3 * time.Second)
			}
		})
		p := r.webProxy(pulsar.Options{}, web0)
		r.fetch(http.StatusOK, http.MethodGet, p.address, "/admin/idle", nil)
		time.AfterFunc(time.Second, p.server.Drain)
		r.fetch(http.StatusOK, http.MethodPut, p.address, "/admin/slow", nil)
		synctest.Wait()
		if open := p.observer.Clients(); len(open) > 0 {
			r.Errorf("%d connections are still open", len(open))
		}
	})
}

func TestPulsarClientSeesALostBrokerAsItWouldDirectly(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		p := r.webProxy(pulsar.Options{}, web0)
		for _, address := range []string{web0, p.address} {
			response, err := r.tryHTTP(http.MethodGet, address, "/admin/x", nil, "User-Agent", "Pulsar-Go")
			if err == nil {
				_ = response.Body.Close()
				r.Errorf("%s answered %s, which the client would not retry", address, response.Status)
			}
		}
		r.fetch(http.StatusBadGateway, http.MethodGet, p.address, "/admin/x", nil, "User-Agent", "curl")
	})
}

func TestStalledHTTPClientIsClosed(t *testing.T) {
	for sent, after := range map[string]time.Duration{
		"GE": 30 * time.Second, "GET /admin HTTP/1.1\r\n": 30 * time.Second,
		"PUT /admin HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nhalf": 10 * time.Minute,
	} {
		scripted(t, pulsartest.Settings{}, func(r *rig) {
			r.serveWeb(web0, describing)
			conn, err := r.network.Dial(r.Context(), r.webProxy(pulsar.Options{}, web0).address)
			r.check(err)
			defer conn.Close()
			fmt.Fprint(conn, sent)
			r.takes(after, after+time.Second, func() { _, _ = io.Copy(io.Discard, conn) })
		})
	}
}
