apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpuwarden.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace }}
data:
  config.toml: | {{- include "gpuwarden.config" . | nindent 4 }}
