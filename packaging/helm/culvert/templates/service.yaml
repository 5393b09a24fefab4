apiVersion: v1
kind: Service
metadata:
  {{- include "culvert.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  # An instance keeps the order of a producer that is not idempotent across the connections that it sees.
  sessionAffinity: ClientIP
  {{- with .Values.service.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  selector:
    {{- include "culvert.selector" . | nindent 4 }}
  ports:
    {{- range (include "culvert.listeners" . | fromYaml).all }}
    {{- if and (ne $.Values.service.type "ClusterIP") (eq .protocol "kafka") (not .settings.advertise) }}
    {{- fail "clients outside the cluster cannot use the Service's name; give each Kafka listener the address that they dial, in \"advertise\"" }}
    {{- end }}
    {{- $protocol := .protocol }}
    {{- range .ports }}
    - {name: {{ $protocol }}-{{ . }}, port: {{ . }}, targetPort: {{ $protocol }}-{{ . }}}
    {{- end }}
    {{- end }}
