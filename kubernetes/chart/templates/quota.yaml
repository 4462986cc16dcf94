{{- if hasPrefix "system-" .Values.priorityClassName }}
# GKE admits a pod of a system PriorityClass only where a quota covers that class.
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "gpuwarden.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace }}
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName | quote }}]}
{{- end }}
