{{- /* `helm upgrade --reuse-values` takes the older chart's values, which lack both keys. */}}
{{- $rule := .Values.prometheusRule | default dict }}
{{- $monitor := .Values.podMonitor | default dict }}
{{- if $rule.enabled }}
{{- /* The folder is a link to grafana/prometheus, which `helm package` follows. */}}
{{- $alerts := .Files.Get "alerts/alerts.yaml" }}
{{- if not $alerts }}
  {{- fail "the chart's alerts folder is a link that was not kept; use a whole clone, or `helm package`" }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "gpuwarden.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- merge (include "gpuwarden.labels" . | fromYaml) ($rule.labels | default dict) | toYaml | nindent 4 }}
spec: {{ fromYaml $alerts | toJson }}
{{- end }}
{{- if $monitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "gpuwarden.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- merge (include "gpuwarden.labels" . | fromYaml) ($monitor.labels | default dict) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "gpuwarden.selector" . | nindent 6 }}
  podMetricsEndpoints:
    # Or a tenant's namespace, pod and container would give way to the agent's own.
    - {port: metrics, honorLabels: true}
{{- end }}
