# Listeners, with the keys of Culvert's own file. Each also takes "port", from
# which the chart sets "listen". "advertise" defaults to the Service's name.
kafka: []
#  - brokers: [kafka-1.example.com:9092]
#    port: 9092
pulsar: []
#  - brokers: pulsar://pulsar-1.example.com:6650
#    allow-brokers: ["*.example.com:6650"]
#    port: 6650

# Settings of the process. The chart sets "admin" and "drain-timeout".
settings:
  log-format: json
  # Keep resources.limits.memory well above this.
  memory: 256MiB

# Existing Secrets. A listener names their keys as secrets/NAME/KEY, or as
# file:secrets/NAME/KEY for a password.
secrets: []
# Variables for ${NAME} in a setting, as in a container.
env: []
envFrom: []

image:
  repository: culvert
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 3
# How many replicas an eviction may take at once.
maxUnavailable: 1

drain:
  # A replica goes on accepting for this long, until the Service has dropped it.
  pauseSeconds: 5
  # Its clients then have this long to leave.
  timeoutSeconds: 20

service:
  type: ClusterIP
  annotations: {}
  loadBalancerSourceRanges: []
clusterDomain: cluster.local

# The status page, metrics and health checks. They have no login, so the Service leaves them out.
adminPort: 9644

monitoring:
  # prometheus.io/* annotations on the pods.
  annotations: false
  # These two need the Prometheus Operator.
  podMonitor: false
  rules: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # Labels by which your Prometheus selects the PodMonitor and the rules.
  labels: {}

resources:
  requests: {cpu: 250m, memory: 512Mi}
  limits: {memory: 1Gi}

# Empty means Kubernetes' default account, with no token mounted.
serviceAccountName: ""
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
