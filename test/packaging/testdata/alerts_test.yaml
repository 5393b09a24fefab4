# For "promtool test rules". Each alert has a case that fires, beside a near one that must not.
rule_files: [../../../packaging/helm/culvert/monitoring/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: only a Culvert that is still a target
    interval: 1m
    input_series:
      - series: 'up{job="j", instance="a"}'
        values: 1 1 0x20
      - series: 'culvert_build_info{job="j", instance="a", version="1"}'
        values: 1 1 stale
      - series: 'up{job="j", instance="other-program"}'
        values: 0x20
      - series: 'up{job="j", instance="replaced"}'
        values: 1 0 stale
      - series: 'culvert_build_info{job="j", instance="replaced", version="1"}'
        values: 1 stale
    alert_rule_test:
      - alertname: CulvertDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, job: j, instance: a}
            exp_annotations:
              summary: Culvert at a does not answer scrapes.

  - name: not a slow start
    interval: 1m
    input_series:
      - series: 'culvert_ready{job="j", instance="a", listener="k"}'
        values: 1 0x5
      - series: 'culvert_ready{job="j", instance="b", listener="k"}'
        values: 0 1x5
    alert_rule_test:
      - alertname: CulvertCannotReachCluster
        eval_time: 1m
      - alertname: CulvertCannotReachCluster
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: j, instance: a, listener: k}
            exp_annotations:
              summary: Listener k at a reaches no broker. Its status page has the cause.

  - name: through a restart of Culvert, and until the broker is back
    interval: 1m
    input_series:
      - series: 'culvert_broker_up{job="j", instance="a", listener="k", broker="1"}'
        values: 1 0x5 stale
      - series: 'culvert_broker_up{job="j", instance="b", listener="k", broker="1"}'
        values: _x14 1x5
      - series: 'culvert_broker_up{job="j", instance="a", listener="k", broker="2"}'
        values: 1 0 0 1x3 stale
    alert_rule_test:
      - alertname: CulvertBrokerDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: j, listener: k, broker: "1"}
            exp_annotations:
              summary: Broker 1 of listener k does not answer.
      - alertname: CulvertBrokerDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: j, listener: k, broker: "1"}
            exp_annotations:
              summary: Broker 1 of listener k does not answer.
      - alertname: CulvertBrokerDown
        eval_time: 16m

  - name: not a long poll
    interval: 1m
    input_series:
      - series: 'culvert_broker_request_duration_seconds_bucket{job="j", instance="a", listener="k", api="Produce", broker="1", le="1"}'
        values: 0+1x15
      - series: 'culvert_broker_request_duration_seconds_bucket{job="j", instance="a", listener="k", api="Produce", broker="1", le="2.5"}'
        values: 0+10x15
      - series: 'culvert_broker_request_duration_seconds_bucket{job="j", instance="a", listener="k", api="Produce", broker="1", le="+Inf"}'
        values: 0+10x15
      - series: 'culvert_broker_request_duration_seconds_bucket{job="j", instance="a", listener="k", api="Fetch", broker="2", le="1"}'
        values: 0+1x15
      - series: 'culvert_broker_request_duration_seconds_bucket{job="j", instance="a", listener="k", api="Fetch", broker="2", le="2.5"}'
        values: 0+10x15
      - series: 'culvert_broker_request_duration_seconds_bucket{job="j", instance="a", listener="k", api="Fetch", broker="2", le="+Inf"}'
        values: 0+10x15
    alert_rule_test:
      - alertname: CulvertBrokerSlow
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: j, listener: k, broker: "1"}
            exp_annotations:
              summary: Broker 1 of listener k takes over a second for most requests.

  - name: not one failover, nor absorbed faults
    interval: 1m
    input_series:
      - series: 'culvert_faults_total{job="j", instance="a", listener="k", kind="surfaced"}'
        values: 0+5x10
      - series: 'culvert_faults_total{job="j", instance="a", listener="once", kind="surfaced"}'
        values: 0 0 90x8
      - series: 'culvert_faults_total{job="j", instance="a", listener="once", kind="resent"}'
        values: 0+5x10
    alert_rule_test:
      - alertname: CulvertRequestsFail
        eval_time: 4m
      - alertname: CulvertRequestsFail
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, job: j, listener: k}
            exp_annotations:
              summary: Faults keep reaching the clients of listener k. The status page names them.

  - name: not one typing mistake
    interval: 1m
    input_series:
      - series: 'culvert_faults_total{job="j", instance="a", listener="k", kind="login_refused"}'
        values: 0+1x20
      - series: 'culvert_faults_total{job="j", instance="a", listener="once", kind="login_refused"}'
        values: 0 1x20
    alert_rule_test:
      - alertname: CulvertLoginsRefused
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, job: j, listener: k}
            exp_annotations:
              summary: Logins keep failing at listener k. The status page has the hosts and causes.

  - name: not a scanner's failed handshakes
    interval: 1m
    input_series:
      - series: 'culvert_connections_refused_total{job="j", instance="a", listener="k", cause="max_connections_per_source"}'
        values: 0+1x10
      - series: 'culvert_connections_refused_total{job="j", instance="a", listener="k", cause="tls"}'
        values: 0+1x10
    alert_rule_test:
      - alertname: CulvertConnectionLimitReached
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, job: j, listener: k, cause: max_connections_per_source}
            exp_annotations:
              summary: Listener k turns clients away for max_connections_per_source.

  - name: not a burst
    interval: 1m
    input_series:
      - series: 'culvert_memory_waiting{job="j", instance="a", direction="requests"}'
        values: 2x15
      - series: 'culvert_memory_waiting{job="j", instance="a", direction="responses"}'
        values: 0x7 50 0x7
    alert_rule_test:
      - alertname: CulvertShortOfMemory
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: j, instance: a, direction: requests}
            exp_annotations:
              summary: At a, requests keep waiting for memory. Raise the memory setting, or add replicas.

  - name: until a good reload
    interval: 1m
    input_series:
      - series: 'culvert_last_reload_failed{job="j", instance="a"}'
        values: 0 1x7 0
    alert_rule_test:
      - alertname: CulvertReloadFailed
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, job: j, instance: a}
            exp_annotations:
              summary: Culvert at a refused its new file, and would not start with it. Its log has the cause.
      - alertname: CulvertReloadFailed
        eval_time: 9m

  - name: in 13 days, and not in 15
    interval: 1m
    input_series:
      - series: 'culvert_certificate_expiry_timestamp_seconds{job="j", instance="a", listener="k", side="clients"}'
        values: 1123200x20
      - series: 'culvert_certificate_expiry_timestamp_seconds{job="j", instance="a", listener="k", side="brokers"}'
        values: 1296000x20
    alert_rule_test:
      - alertname: CulvertCertificateExpires
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: j, listener: k, side: clients}
            exp_annotations:
              summary: The certificate that listener k shows to clients ends within 14 days.

  - name: lines are dropped for a while
    interval: 1m
    input_series:
      - series: 'culvert_access_log_lines_total{job="j", instance="a", outcome="dropped"}'
        values: 0 0 0 50x20
      - series: 'culvert_access_log_lines_total{job="j", instance="a", outcome="written"}'
        values: 0+100x23
    alert_rule_test:
      - alertname: CulvertAccessLogLosesLines
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: j, instance: a, outcome: dropped}
            exp_annotations:
              summary: Culvert at a drops lines of its access log. Its log has the cause.
      - alertname: CulvertAccessLogLosesLines
        eval_time: 15m

  - name: one listener of two rehearses all day
    interval: 1m
    input_series:
      - series: 'culvert_rehearsal{job="j", instance="a", listener="rig"}'
        values: 1x300
      - series: 'culvert_rehearsal{job="j", instance="a", listener="k"}'
        values: 0x300
    alert_rule_test:
      - alertname: CulvertRehearsalLeftOn
        eval_time: 3h
      - alertname: CulvertRehearsalLeftOn
        eval_time: 5h
        exp_alerts:
          - exp_labels: {severity: warning, job: j, listener: rig}
            exp_annotations:
              summary: Listener rig has been allowed to inject faults for four hours.
