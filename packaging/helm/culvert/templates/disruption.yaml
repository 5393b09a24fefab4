apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "culvert.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.maxUnavailable }}
  # While the brokers are down no replica is ready, and that must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "culvert.selector" . | nindent 6 }}
