{{- /* The folder is a link to grafana/dashboards, which `helm package` follows. */}}
{{- if .Values.dashboards.enabled }}
{{- $files := .Files.Glob "dashboards/*.json" }}
{{- if not $files }}
  {{- fail "the chart's dashboards folder is a link that was not kept; use a whole clone, or `helm package`" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "gpuwarden.name" . }}-dashboards
  namespace: {{ .Values.dashboards.namespace | default .Release.Namespace }}
  labels: {{- merge (include "gpuwarden.labels" . | fromYaml) .Values.dashboards.labels | toYaml | nindent 4 }}
data:
  {{- /* The sidecar puts every chart's files in one folder, where node.json would be a common name. */}}
  {{- range $path, $json := $files }}
  gpuwarden-{{ base $path }}: {{ toString $json | toJson }}
  {{- end }}
{{- end }}
