package admin

import (
	"log/slog"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"culvert/internal/observe"
)

func (s *Server) metrics() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{s})
	if s.options.Metrics != nil {
		registry.MustRegister(s.options.Metrics)
	}
	prometheus.WrapRegistererWithPrefix("culvert_", registry).MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		ErrorHandling: promhttp.ContinueOnError,
		ErrorLog:      slog.NewLogLogger(s.options.Log.Handler(), slog.LevelWarn),
	})
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

// requestMetrics are the three families that observe.Stats fill.
type requestMetrics struct{ total, duration, errors *prometheus.Desc }

var (
	buildInfo   = describe("culvert_build_info", "Always 1, labelled with the version.", "version")
	draining    = describe("culvert_draining", "1 once shutdown has begun.")
	ready       = describe("culvert_ready", "1 while a broker answers.", "listener")
	connections = describe("culvert_connections", "Open client connections.", "listener")
	accepted    = describe("culvert_connections_accepted_total", "Client connections accepted.", "listener")
	clientBytes = describe("culvert_client_bytes_total", "Bytes read from clients (in) and written to them (out).", "listener", "direction")
	brokerUp    = describe("culvert_broker_up", "1 while the broker answers.", "listener", "broker")
	faults      = describe("culvert_faults_total", "Faults met, by kind.", "listener", "kind")
	rehearsal   = describe("culvert_rehearsal", "1 for a listener whose rules may inject faults.", "listener")
	ruleHits    = describe("culvert_rule_hits_total", "Requests that a rule has denied or given a fault.", "listener", "rule")

	memoryHeld    = describe("culvert_memory_client_bytes", "Bytes held by the few clients that hold most, or that wait.", "listener", "principal", "client_id")
	memoryWaiters = describe("culvert_memory_client_waiting", "Their connections that wait for memory.", "listener", "principal", "client_id")

	usageRequests    = describe("culvert_usage_requests_total", "Client requests finished.", "listener", "principal", "client_id", "topic")
	usageErrors      = describe("culvert_usage_errors_total", "Client requests answered with an error that is not routine.", "listener", "principal", "client_id", "topic")
	usageBytes       = describe("culvert_usage_bytes_total", "Bytes read from clients (in) and written to them (out).", "listener", "principal", "client_id", "direction")
	usageRecordBytes = describe("culvert_usage_record_bytes_total", "Bytes of Kafka records written (in) and read (out).", "listener", "principal", "client_id", "topic", "direction")

	clientRequests = requestMetrics{
		describe("culvert_requests_total", "Client requests finished.", "listener", "api"),
		describe("culvert_request_duration_seconds", "Time from reading a client's request to its answer.", "listener", "api"),
		describe("culvert_request_errors_total", "Client requests answered with an error code.", "listener", "api", "error"),
	}
	brokerRequests = requestMetrics{
		describe("culvert_broker_requests_total", "Requests to brokers finished.", "listener", "api", "broker"),
		describe("culvert_broker_request_duration_seconds", "Time that a broker took over a request.", "listener", "api", "broker"),
		describe("culvert_broker_request_errors_total", "Requests to brokers that ended in an error code.", "listener", "api", "broker", "error"),
	}
)

// collector reads the listeners at each scrape, so a request never touches a label.
type collector struct{ *Server }

// Describe sends nothing, which lets the set of series change between scrapes.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (s collector) Collect(metrics chan<- prometheus.Metric) {
	out := scrape(metrics)
	out.gauge(buildInfo, 1, s.options.Version)
	out.flag(draining, s.draining.Load())
	for _, w := range s.listeners() {
		name, state, traffic := w.Info().Name, w.State(), w.Traffic()
		out.flag(ready, state.Ready, name)
		out.gauge(connections, traffic.Open, name)
		out.counter(accepted, traffic.Accepted, name)
		out.counter(clientBytes, traffic.BytesIn, name, "in")
		out.counter(clientBytes, traffic.BytesOut, name, "out")
		for _, broker := range state.Brokers {
			out.flag(brokerUp, broker.Up, name, broker.ID)
		}
		for kind, count := range w.FaultCounts() {
			out.counter(faults, count, name, observe.FaultKind(kind).String())
		}
		out.flag(rehearsal, w.Info().Rehearsal, name)
		for _, r := range w.Rules() {
			out.counter(ruleHits, r.Hits, name, r.Text)
		}
		for _, stats := range w.Requests() {
			out.requests(clientRequests, stats, name, stats.API)
		}
		for _, stats := range w.Parts() {
			out.requests(brokerRequests, stats, name, stats.API, stats.Broker)
		}
		for _, user := range measured(memoryUsers(w.Clients())) {
			out.gauge(memoryHeld, int(user.bytes), name, user.principal, user.id)
			out.gauge(memoryWaiters, user.waiting, name, user.principal, user.id)
		}
		for _, usage := range w.Usage() {
			out.usage(name, usage)
		}
	}
}

type scrape chan<- prometheus.Metric

func (out scrape) send(metric prometheus.Metric, err error) {
	if err != nil {
		metric = prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err)
	}
	out <- metric
}

func (out scrape) gauge(desc *prometheus.Desc, value int, labels ...string) {
	out.send(prometheus.NewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...))
}

func (out scrape) flag(desc *prometheus.Desc, set bool, labels ...string) {
	value := 0
	if set {
		value = 1
	}
	out.gauge(desc, value, labels...)
}

func (out scrape) counter(desc *prometheus.Desc, value uint64, labels ...string) {
	out.send(prometheus.NewConstMetric(desc, prometheus.CounterValue, float64(value), labels...))
}

func (out scrape) requests(family requestMetrics, stats observe.Stats, labels ...string) {
	buckets := make(map[float64]uint64, len(observe.Bounds))
	var below uint64
	for i, bound := range observe.Bounds {
		below += stats.Latency.Buckets[i]
		buckets[bound.Seconds()] = below
	}
	count := stats.Latency.Count()
	out.counter(family.total, count, labels...)
	out.send(prometheus.NewConstHistogram(family.duration, count, stats.Latency.Sum().Seconds(), buckets, labels...))
	for name, count := range stats.Errors {
		out.counter(family.errors, count, append(labels, name)...)
	}
}

// usage leaves out the bytes that a series has none of, since most have only one kind.
func (out scrape) usage(listener string, u observe.Usage) {
	out.counter(usageRequests, u.Requests, listener, u.Principal, u.ClientID, u.Topic)
	out.counter(usageErrors, u.Errors, listener, u.Principal, u.ClientID, u.Topic)
	if u.BytesIn+u.BytesOut > 0 {
		out.counter(usageBytes, u.BytesIn, listener, u.Principal, u.ClientID, "in")
		out.counter(usageBytes, u.BytesOut, listener, u.Principal, u.ClientID, "out")
	}
	if u.RecordBytesIn+u.RecordBytesOut > 0 {
		out.counter(usageRecordBytes, u.RecordBytesIn, listener, u.Principal, u.ClientID, u.Topic, "in")
		out.counter(usageRecordBytes, u.RecordBytesOut, listener, u.Principal, u.ClientID, u.Topic, "out")
	}
}
