package server

import (
	"github.com/prometheus/client_golang/prometheus"

	"culvert/internal/extra"
	"culvert/internal/memory"
	"culvert/internal/transport"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

var (
	refused      = describe("culvert_connections_refused_total", "Clients turned away before their first request.", "listener", "cause")
	acceptWait   = describe("culvert_accept_wait_seconds_total", "Time for which listeners left new clients queueing.")
	reloads      = describe("culvert_reloads_total", "Reloads of the file.", "outcome")
	reloadFailed = describe("culvert_last_reload_failed", "1 while the file differs from what runs, because its latest reload failed.")
	expiry       = describe("culvert_certificate_expiry_timestamp_seconds", "When the certificate that Culvert shows to this side ends.", "listener", "side")

	accessLines   = describe("culvert_access_log_lines_total", "Lines of the access log.", "outcome")
	extraAttempts = describe("culvert_extra_attempts_total", "Attempts beyond those that clients asked for.", "listener", "kind", "outcome")

	memoryUsed    = describe("culvert_memory_used_bytes", "Bytes held in transit.", "direction")
	memoryLimit   = describe("culvert_memory_limit_bytes", "Bytes that connections may borrow beyond their own shares.", "direction")
	memoryWaiting = describe("culvert_memory_waiting", "Readers that wait for memory.", "direction")
	memoryBacklog = describe("culvert_memory_backlog_bytes", "Borrowed bytes that wait for one broker.", "direction", "address")
	memoryWait    = describe("culvert_memory_wait_seconds_total", "Time that readers have waited for memory.", "direction")
)

// collector gives the admin port the metrics that no proxy knows.
type collector struct{ *process }

// Describe sends nothing, which lets the set of series change between scrapes.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue
	send := func(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) {
		metric, err := prometheus.NewConstMetric(desc, kind, value, labels...)
		if err != nil {
			metric = prometheus.NewInvalidMetric(desc, err)
		}
		out <- metric
	}

	c.mu.Lock()
	listeners, history, accessLog := c.listeners, c.reloads, c.accessLog
	c.mu.Unlock()
	if accessLog != nil {
		written, dropped := accessLog.Counts()
		send(accessLines, counter, float64(written), "written")
		send(accessLines, counter, float64(dropped), "dropped")
	}
	send(reloads, counter, history.ok, "ok")
	send(reloads, counter, history.failed, "failed")
	send(reloadFailed, gauge, history.lastFailed)
	send(acceptWait, counter, c.pacer.Waited().Seconds())

	for direction, budget := range map[string]*memory.Budget{"requests": &c.budgets.Requests, "responses": &c.budgets.Responses, "logins": &c.budgets.Logins} {
		send(memoryUsed, gauge, float64(budget.Used()), direction)
		send(memoryLimit, gauge, float64(budget.Limit()), direction)
		send(memoryWaiting, gauge, float64(budget.Waiting()), direction)
		for broker, bytes := range budget.Backlogs() {
			send(memoryBacklog, gauge, float64(bytes), direction, broker)
		}
		send(memoryWait, counter, budget.Waited().Seconds(), direction)
	}
	for _, l := range listeners {
		name := l.settings.Common().Name
		for cause := range transport.Refusals {
			count := l.server.Refused(cause)
			if cause == transport.ByRule {
				count = l.rules.Refused() // This includes those that were refused for their names.
			}
			send(refused, counter, float64(count), name, cause.String())
		}
		for kind, budget := range map[string]*extra.Budget{"connection": l.extra.Connections, "request": l.extra.Requests} {
			granted, withheld := budget.Counts()
			send(extraAttempts, counter, float64(granted), name, kind, "made")
			send(extraAttempts, counter, float64(withheld), name, kind, "withheld")
		}
		for side, keys := range map[string]*transport.Keyring{"clients": l.options.TLS, "brokers": l.dialer.Keys()} {
			if certificate := keys.Certificate(); certificate != nil {
				send(expiry, gauge, float64(certificate.NotAfter.Unix()), name, side)
			}
		}
	}
}
