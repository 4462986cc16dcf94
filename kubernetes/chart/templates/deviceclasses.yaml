{{- if eq .Values.config.kubernetes.mode "dra" }}
{{- range $type := list "gpu" "mig" }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ $type }}.gpuwarden.io
  labels: {{- include "gpuwarden.labels" $ | nindent 4 }}
spec:
  selectors:
    - cel:
        expression: device.driver == "gpu.gpuwarden.io" && device.attributes["gpu.gpuwarden.io"].type == "{{ $type }}"
{{- end }}
{{- end }}
