{{- define "culvert.name" -}}
{{ ternary .Release.Name (printf "%s-culvert" .Release.Name) (contains "culvert" .Release.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "culvert.selector" -}}
app.kubernetes.io/name: culvert
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The metadata of every object. It ends within the labels, so that a caller can add some. */}}
{{- define "culvert.metadata" -}}
name: {{ include "culvert.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "culvert.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
  helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}

{{/* Each listener's protocol, port, all its ports and its own settings, under the key "all". */}}
{{- define "culvert.listeners" -}}
{{- $taken := list (int .Values.adminPort) -}}
all:
{{- range $protocol, $usual := dict "kafka" 9092 "pulsar" 6650 }}
{{- range (default list (get $.Values $protocol)) }}
{{- $port := int (default $usual .port) }}
{{- $ports := list $port }}
{{- with get . "port-per-broker" }}
{{- $ends := splitList "-" (toString .) }}
{{- range untilStep (int (first $ends)) (int (add1 (last $ends))) 1 }}{{ $ports = append $ports . }}{{ end }}
{{- end }}
{{- range $ports }}
{{- if has . $taken }}{{ fail (printf "port %d is used twice; give each listener its own \"port\"" .) }}{{ end }}
{{- $taken = append $taken . }}
{{- end }}
{{- if .listen }}{{ fail "give a listener \"port\" in place of \"listen\"" }}{{ end }}
{{- $password := toString (default "file:" (get . "sasl-password")) }}
{{- if not (regexMatch "^(file:|\\$\\{)" $password) }}
{{- fail "sasl-password would stand in a ConfigMap; list a Secret under \"secrets\", and write file:secrets/NAME/KEY" }}
{{- end }}
{{- $proxy := toString (get . "dial-proxy") }}
{{- if and (regexMatch "://[^/@]*:.*@" $proxy) (not (regexMatch ":\\$\\{[^}]*\\}@" $proxy)) }}
{{- fail "the password in dial-proxy would stand in a ConfigMap; put the URL in a Secret under \"secrets\", and write file:secrets/NAME/KEY" }}
{{- end }}
{{- if and (eq $protocol "pulsar") (gt (int $.Values.replicas) 1) (not (get . "allow-brokers")) }}
{{- fail "a Pulsar listener with several replicas needs allow-brokers, since one replica looks a broker up and another dials it" }}
{{- end }}
  - {{ dict "protocol" $protocol "port" $port "ports" $ports "settings" (omit . "port") | toJson }}
{{- end }}
{{- end }}
{{- if eq (len $taken) 1 }}{{ fail "name a listener under \"kafka\" or \"pulsar\", as in --set 'kafka[0].brokers=kafka-1:9092'" }}{{ end }}
{{- end }}

{{- define "culvert.host" -}}
{{ include "culvert.name" . }}.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{/* Culvert's own file. */}}
{{- define "culvert.file" -}}
{{- $file := deepCopy .Values.settings }}
{{- $_ := set $file "admin" (printf "0.0.0.0:%d" (int .Values.adminPort)) }}
{{- $_ = set $file "drain-timeout" (printf "%ds" (int .Values.drain.timeoutSeconds)) }}
{{- range (include "culvert.listeners" . | fromYaml).all }}
{{- $listener := set .settings "listen" (printf "0.0.0.0:%d" (int .port)) }}
{{- if and (eq .protocol "kafka") (not $listener.advertise) }}
{{- $_ = set $listener "advertise" (printf "%s:%d" (include "culvert.host" $) (int .port)) }}
{{- end }}
{{- $_ = set $file .protocol (append (default list (get $file .protocol)) $listener) }}
{{- end }}
{{- toYaml $file }}
{{- end }}
