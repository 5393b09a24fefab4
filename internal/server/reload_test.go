package server

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kfake"

	"culvert/internal/certtest"
	"culvert/internal/config"
)

// running is a process whose file a test rewrites.
type running struct {
	*process
	t    *testing.T
	path string
}

func run(t *testing.T, text string) *running {
	r := &running{t: t, path: filepath.Join(t.TempDir(), "culvert.yaml")}
	r.process = newProcess(config.Process{LogLevel: "info"}, "", io.Discard)
	t.Cleanup(r.drain)
	settings, err := r.load(text)
	if err == nil {
		err = r.apply(settings)
	}
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func (r *running) load(text string) (*config.Config, error) {
	if err := os.WriteFile(r.path, []byte(text), 0o600); err != nil {
		r.t.Fatal(err)
	}
	return config.Load(r.path)
}

func (r *running) rewrite(text string) {
	r.reload(func() (*config.Config, error) { return r.load(text) })
}

// wantMetric finds a series by its name and its label values, in the order of their names.
func (r *running) wantMetric(series string, want float64) {
	r.t.Helper()
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{r.process})
	families, err := registry.Gather()
	if err != nil {
		r.t.Fatal(err)
	}
	values := map[string]float64{}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			words := []string{family.GetName()}
			for _, label := range metric.GetLabel() {
				words = append(words, label.GetValue())
			}
			values[strings.Join(words, " ")] = metric.GetGauge().GetValue() + metric.GetCounter().GetValue()
		}
	}
	if got, ok := values[series]; !ok || got != want {
		r.t.Errorf("want %s at %v in %v", series, want, values)
	}
}

// brokers returns the addresses of a cluster of the test's own.
func brokers(t *testing.T) []string {
	cluster := kfake.MustCluster()
	t.Cleanup(cluster.Close)
	return cluster.ListenAddrs()
}

func TestAReloadKeepsTheServiceUnlessAChangeConcernsItsClients(t *testing.T) {
	ca, otherCA, seeds := certtest.NewCA(t), certtest.NewCA(t), brokers(t)
	fill := strings.NewReplacer(
		"$A", seeds[0], "$B", seeds[1], "$CA1", ca.CertFile, "$CA2", otherCA.CertFile,
		"$CERT1", ca.Issue(t, "culvert").BothFile, "$CERT2", ca.Issue(t, "culvert").BothFile, "$OTHER", ca.Issue(t, "other").BothFile,
	).Replace
	for _, change := range []struct {
		from, to string
		kept     bool
	}{
		{"brokers: $A", "brokers: '$A,$B'", true},
		{"brokers: '$A,$B'", "brokers: $B", true},
		{"brokers: $A", "brokers: $B", false},
		{"", "max-connections: 1, allow-shared-identity: true", true},
		{"tls-cert: $CERT1", "tls-cert: $OTHER", true},
		{"", "tls-cert: $CERT1", false},
		{"tls-cert: $CERT1, tls-client-ca: $CA1", "tls-cert: $CERT1, tls-client-ca: $CA2", false},
		{"broker-tls-ca: $CA1", "broker-tls-ca: $CA2", true},
		{"", "broker-tls-ca: $CA1", false},
		{"broker-tls-cert: $CERT1", "broker-tls-cert: $CERT2", true},
		{"broker-tls-cert: $CERT1", "broker-tls-cert: $OTHER", false},
		{"", "dial-map: new=$B", true},
		{"dial-map: old=$A", "dial-map: old=$B", false},
	} {
		for _, protocol := range []string{"kafka", "pulsar"} {
			t.Run(protocol+" "+change.from+" to "+change.to, func(t *testing.T) {
				file := func(settings string) string {
					if !strings.Contains(settings, "brokers") {
						settings = "brokers: $A, " + settings
					}
					return fill(protocol + ": [{listen: 127.0.0.1:0, " + settings + "}]")
				}
				r := run(t, file(change.from))
				before := r.listeners[0]
				r.rewrite(file(change.to))
				r.wantMetric("culvert_reloads_total ok", 1)
				after := r.listeners[0]
				if kept := after.service == before.service; kept != change.kept || after.service.dialer.Load() != after.dialer {
					t.Errorf("the service was kept: %v; or it has the old dialer", kept)
				}
			})
		}
	}
}

func TestAnAddedSeedIsUsed(t *testing.T) {
	seeds := brokers(t)
	for _, protocol := range []string{"pulsar"} {
		// With TLS no seed can answer, so the seeds are all the brokers known.
		file := protocol + ": [{listen: 127.0.0.1:0, broker-tls: true, brokers: [%s]}]"
		r := run(t, fmt.Sprintf(file, seeds[0]))
		r.rewrite(fmt.Sprintf(file, seeds[0]+", "+seeds[1]))
		if state := fmt.Sprint(r.listeners[0].service.observer.State()); !strings.Contains(state, seeds[1]) {
			t.Errorf("%s knows %s", protocol, state)
		}
	}
}

func TestMetricsOfTheProcess(t *testing.T) {
	ca := certtest.NewCA(t)
	first, second := ca.Issue(t, "first", "localhost"), ca.Issue(t, "second", "localhost")
	listener := "kafka: [{name: k, listen: 127.0.0.1:0, brokers: " + brokers(t)[0] + ", tls-cert: %s}]\n"
	r := run(t, fmt.Sprintf(listener, first.BothFile))
	r.wantMetric("culvert_certificate_expiry_timestamp_seconds k clients", float64(first.Cert.NotAfter.Unix()))

	r.rewrite("memory: lots")
	r.wantMetric("culvert_reloads_total failed", 1)
	r.wantMetric("culvert_last_reload_failed", 1)
	r.rewrite(fmt.Sprintf(listener, second.BothFile) + "memory: 64MiB")
	r.wantMetric("culvert_last_reload_failed", 0)
	r.wantMetric("culvert_memory_limit_bytes requests", 32<<20)

	address := r.listeners[0].address()
	secured, err := tls.Dial("tcp", address, &tls.Config{RootCAs: ca.Pool(), ServerName: "localhost"})
	if err != nil {
		t.Fatal(err)
	}
	defer secured.Close()
	if name := secured.ConnectionState().PeerCertificates[0].Subject.CommonName; name != "second" {
		t.Errorf("after the reload a client is shown the %s certificate", name)
	}
	plain, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	defer plain.Close()
	fmt.Fprint(plain, "plaintext")
	_, _ = io.Copy(io.Discard, plain) // It ends with the refusal.
	r.wantMetric("culvert_connections_refused_total tls k", 1)
	if gone := r.listeners[0].service.observer.Departed(); len(gone) != 1 || gone[0].Source != plain.LocalAddr().String() {
		t.Errorf("the status page is told of %+v", gone)
	}
}
