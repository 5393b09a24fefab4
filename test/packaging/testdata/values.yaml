# Every optional part of the chart at once.
kafka:
  - name: orders
    brokers: [kafka-1:9092]
    advertise: kafka.example.com:9093
    port: 9093
    tls-cert: secrets/tls/both.pem
    max-connections: 1000000
    sasl-mechanism: PLAIN
    sasl-username: culvert
    sasl-password: file:secrets/login/password
    allow-shared-identity: true
pulsar:
  - brokers: pulsar://pulsar-1:6650
    allow-brokers: ["*.pulsar.internal:6650"]
secrets: [tls, login]
env: [{name: AWS_REGION, value: eu-west-1}]
envFrom: [{secretRef: {name: variables}}]
image: {repository: example.com/culvert, tag: "1.10", pullSecrets: [registry]}
maxUnavailable: 25%
drain: {pauseSeconds: 10, timeoutSeconds: 60}
service: {type: LoadBalancer, annotations: {a: b}, loadBalancerSourceRanges: [10.0.0.0/8]}
monitoring: {annotations: true, podMonitor: true, rules: true, dashboard: true, labels: {release: prometheus}}
serviceAccountName: culvert
podAnnotations: {c: d}
podLabels: {team: platform}
priorityClassName: high
nodeSelector: {pool: edge}
tolerations: [{key: edge, operator: Exists}]
affinity: {nodeAffinity: {}}
