{{- if .Values.influxdb.token }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "gpuwarden.influxdbSecret" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "gpuwarden.labels" . | nindent 4 }}
data:
  {{ .Values.influxdb.tokenKey | quote }}: {{ b64enc .Values.influxdb.token | quote }}
{{- end }}
