{{- $plugin := eq .Values.config.kubernetes.mode "plugin" -}}
{{- $dra := eq .Values.config.kubernetes.mode "dra" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gpuwarden.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "gpuwarden.metadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- if or $plugin $dra .Values.config.kubernetes.follow_mig_label }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  {{- end }}
  {{- if $plugin }}
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  {{- end }}
  {{- if $dra }}
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "gpuwarden.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "gpuwarden.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "gpuwarden.name" . }}
    namespace: {{ .Release.Namespace }}
