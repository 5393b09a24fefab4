apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "culvert.metadata" . | nindent 2 }}
data:
  culvert.yaml: |
    {{- include "culvert.file" . | nindent 4 }}
