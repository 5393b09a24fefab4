# Prometheus rules. The chart installs them, and rule_files can name this file as it is.
groups:
  - name: culvert
    rules:
      # A replica that was replaced leaves no "up" series, and so raises nothing.
      - alert: CulvertDown
        expr: up == 0 and on (job, instance) last_over_time(culvert_build_info[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Culvert at {{ $labels.instance }} does not answer scrapes."

      - alert: CulvertCannotReachCluster
        expr: culvert_ready == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Listener {{ $labels.listener }} at {{ $labels.instance }} reaches no broker. Its status page has the cause."

      # A replica that has just started may not know the broker yet, so the last
      # word of its predecessors stands for a while.
      - alert: CulvertBrokerDown
        expr: |
          (
            min by (job, listener, broker) (culvert_broker_up)
            or
            min by (job, listener, broker) (last_over_time(culvert_broker_up[15m]))
          ) == 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "Broker {{ $labels.broker }} of listener {{ $labels.listener }} does not answer."

      - alert: CulvertBrokerSlow
        expr: |
          histogram_quantile(0.5, sum by (job, listener, broker, le) (
            rate(culvert_broker_request_duration_seconds_bucket{api!~"Fetch|ShareFetch|JoinGroup|SyncGroup"}[5m])
          )) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Broker {{ $labels.broker }} of listener {{ $labels.listener }} takes over a second for most requests."

      # The window is shorter than the wait, so that one failover wakes nobody.
      - alert: CulvertRequestsFail
        expr: sum by (job, listener) (rate(culvert_faults_total{kind="surfaced"}[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Faults keep reaching the clients of listener {{ $labels.listener }}. The status page names them."

      - alert: CulvertLoginsRefused
        expr: sum by (job, listener) (rate(culvert_faults_total{kind="login_refused"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Logins keep failing at listener {{ $labels.listener }}. The status page has the hosts and causes."

      - alert: CulvertConnectionLimitReached
        expr: sum by (job, listener, cause) (rate(culvert_connections_refused_total{cause=~"max_connections.*"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Listener {{ $labels.listener }} turns clients away for {{ $labels.cause }}."

      - alert: CulvertShortOfMemory
        expr: avg_over_time(culvert_memory_waiting[5m]) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "At {{ $labels.instance }}, {{ $labels.direction }} keep waiting for memory. Raise the memory setting, or add replicas."

      - alert: CulvertReloadFailed
        expr: culvert_last_reload_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Culvert at {{ $labels.instance }} refused its new file, and would not start with it. Its log has the cause."

      - alert: CulvertCertificateExpires
        expr: min by (job, listener, side) (culvert_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The certificate that listener {{ $labels.listener }} shows to {{ $labels.side }} ends within 14 days."

      - alert: CulvertAccessLogLosesLines
        expr: rate(culvert_access_log_lines_total{outcome="dropped"}[5m]) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Culvert at {{ $labels.instance }} drops lines of its access log. Its log has the cause."

      - alert: CulvertRehearsalLeftOn
        expr: max by (job, listener) (culvert_rehearsal) == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: "Listener {{ $labels.listener }} has been allowed to inject faults for four hours."
