{{- define "gpuwarden.name" -}}
{{- contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- end }}

{{- define "gpuwarden.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "gpuwarden.labels" -}}
{{ include "gpuwarden.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "gpuwarden.metadata" -}}
name: {{ include "gpuwarden.name" . }}
labels: {{- include "gpuwarden.labels" . | nindent 2 }}
{{- end }}

{{/* The name of the Secret with InfluxDB's token, or nothing. */}}
{{- define "gpuwarden.influxdbSecret" -}}
{{- with .Values.influxdb }}
  {{- if and .token .existingSecret }}
    {{- fail "give influxdb.token or influxdb.existingSecret, not both" }}
  {{- else if and .caKey (not .existingSecret) }}
    {{- fail "influxdb.caKey is a key of influxdb.existingSecret; name that too" }}
  {{- else if and (or .token .existingSecret) (not (dig "influxdb" "url" "" $.Values.config)) }}
    {{- fail "InfluxDB has a token but no server; set config.influxdb.url" }}
  {{- else if .token }}
    {{- include "gpuwarden.name" $ }}-influxdb
  {{- else }}
    {{- .existingSecret }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "gpuwarden.config" -}}
{{- $config := deepCopy .Values.config }}
{{- $secrets := dict "influxdb.token" "influxdb.*" "webhook.url" "webhook.existingSecret" "api.token" "extraEnv" "api.read_token" "extraEnv" }}
{{- range $key, $instead := $secrets }}
  {{- $parts := splitList "." $key }}
  {{- if dig (first $parts) (last $parts) "" $config }}
    {{- fail (printf "config.%s would be readable by anyone who can see the pod; take it from a Secret, with %s" $key $instead) }}
  {{- end }}
{{- end }}
{{- if (.Values.webhook).existingSecret }}
  {{- $file := printf "/etc/gpuwarden-webhook/%s" (.Values.webhook.urlKey | default "url") }}
  {{- $_ := mergeOverwrite $config (dict "webhook" (dict "url_file" $file)) }}
{{- end }}
{{- if include "gpuwarden.influxdbSecret" . }}
  {{- $_ := set $config.influxdb "token_file" (printf "/etc/gpuwarden-influxdb/%s" .Values.influxdb.tokenKey) }}
  {{- with .Values.influxdb.caKey }}
    {{- $_ := set $config.influxdb "ca_file" (printf "/etc/gpuwarden-influxdb/%s" .) }}
  {{- end }}
{{- end }}
{{- /* Helm reads every number in a values file as a float. */}}
{{- regexReplaceAll `(?m)( = -?\d+)\.0$` (toToml $config) "${1}" }}
{{- end }}

{{/* Takes the chart's context and a part's name. The agents' selector must not match its pods. */}}
{{- define "gpuwarden.partLabels" -}}
app.kubernetes.io/name: {{ (first .).Chart.Name }}-{{ last . }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- end }}

{{/* Repeats values.yaml, which `helm upgrade --reuse-values` takes from the older chart. */}}
{{- define "gpuwarden.extenderValues" -}}
{{- $given := deepCopy (.Values.extender | default dict) }}
{{- $image := merge ($given.schedulerImage | default dict) (dict "repository" "registry.k8s.io/kube-scheduler") }}
{{- $resources := dig "resources" (dict "requests" (dict "cpu" "100m" "memory" "256Mi")) $given }}
{{- $empty := dict "nodeSelector" dict "tolerations" list }}
{{- toJson (mergeOverwrite $empty $given (dict "schedulerImage" $image "resources" $resources)) }}
{{- end }}

{{/* What the pods of the extender and of its scheduler have in common. */}}
{{- define "gpuwarden.placementPod" -}}
{{- $extender := include "gpuwarden.extenderValues" . | fromJson -}}
priorityClassName: {{ .Values.priorityClassName | replace "system-node-" "system-cluster-" | quote }}
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson $extender.nodeSelector }}
tolerations: {{ toJson $extender.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "gpuwarden.placementContainer" -}}
imagePullPolicy: {{ .Values.image.pullPolicy }}
resources: {{ toJson (include "gpuwarden.extenderValues" . | fromJson).resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* The resources for which the kubelet calls the plugin. */}}
{{- define "gpuwarden.deviceResources" -}}
["nvidia.com/gpu", "volcano.sh/vgpu-number", "volcano.sh/gpu-mem.128Mi"]
{{- end }}

{{/* Made once for each rendering, and kept over upgrades. It is its own authority. */}}
{{- define "gpuwarden.extenderTls" -}}
{{- if not (hasKey .Release "extenderTls") }}
  {{- $name := printf "%s-extender" (include "gpuwarden.name" .) }}
  {{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data }}
  {{- if not $data }}
    {{- $made := genSelfSignedCert $name nil (list (printf "%s.%s.svc" $name .Release.Namespace)) 36500 }}
    {{- $data = dict "tls.crt" (b64enc $made.Cert) "tls.key" (b64enc $made.Key) }}
  {{- end }}
  {{- $_ := set .Release "extenderTls" $data }}
{{- end }}
{{- toJson .Release.extenderTls }}
{{- end }}
