apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "culvert.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  # One replica drains at a time, and only once its successor is ready.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  minReadySeconds: {{ add .Values.drain.pauseSeconds .Values.drain.timeoutSeconds }}
  selector:
    matchLabels:
      {{- include "culvert.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "culvert.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        checksum/config: {{ include "culvert.file" . | sha256sum | quote }}
        {{- if .Values.monitoring.annotations }}
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ .Values.adminPort | quote }}
        {{- end }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      automountServiceAccountToken: false
      # A Service's variables would share the prefix of Culvert's settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drain.pauseSeconds .Values.drain.timeoutSeconds 5 }}
      {{- range $key, $value := pick .Values "serviceAccountName" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}{{ dict $key $value | toYaml | nindent 6 }}{{ end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "culvert.selector" $ | nindent 14 }}
        {{- end }}
      containers:
        - name: culvert
          image: {{ printf "%s:%s" .Values.image.repository (default .Chart.AppVersion .Values.image.tag) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run, /etc/culvert/culvert.yaml]
          {{- range $key, $value := pick .Values "env" "envFrom" "resources" }}
          {{- if $value }}{{ dict $key $value | toYaml | nindent 10 }}{{ end }}
          {{- end }}
          ports:
            - {name: admin, containerPort: {{ .Values.adminPort }}}
            {{- range (include "culvert.listeners" . | fromYaml).all }}
            {{- $protocol := .protocol }}
            {{- range .ports }}
            - {name: {{ $protocol }}-{{ . }}, containerPort: {{ . }}}
            {{- end }}
            {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          lifecycle:
            preStop:
              sleep: {seconds: {{ .Values.drain.pauseSeconds }}}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          # Without subPath, a renewed Secret reaches the running process.
          volumeMounts:
            - {name: config, mountPath: /etc/culvert/culvert.yaml, subPath: culvert.yaml, readOnly: true}
            {{- range $i, $name := .Values.secrets }}
            - {name: secret-{{ $i }}, mountPath: /etc/culvert/secrets/{{ $name }}, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "culvert.name" . }}}
        {{- range $i, $name := .Values.secrets }}
        - name: secret-{{ $i }}
          secret: {secretName: {{ $name | quote }}}
        {{- end }}
