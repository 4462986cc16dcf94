{{- $plugin := eq .Values.config.kubernetes.mode "plugin" -}}
{{- $dra := eq .Values.config.kubernetes.mode "dra" -}}
{{- $secret := include "gpuwarden.influxdbSecret" . -}}
{{- $webhook := (.Values.webhook).existingSecret -}}
{{- $port := int .Values.config.prometheus.port -}}
{{- $annotations := dict
  "gpuwarden-config" (include "gpuwarden.config" .)
  "prometheus.io/scrape" "true"
  "prometheus.io/port" (toString $port) -}}
{{- /* The GPU Operator changes these labels to clear a node of all that holds the driver open.
Before 26.7 it has only the second. A node that lacks both matches. */ -}}
{{- $upgrade := "paused-for-driver-upgrade" -}}
{{- $aside := list
  (dict "key" "nvidia.com/gpu.deploy.client" "operator" "NotIn" "values" (list "false" $upgrade "paused-for-mig-change"))
  (dict "key" "nvidia.com/gpu.deploy.operator-validator" "operator" "NotIn" "values" (list $upgrade)) -}}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" -}}
{{- $affinity := deepCopy (.Values.affinity | default dict) -}}
{{- $terms := dig "nodeAffinity" $required "nodeSelectorTerms" (list dict) $affinity -}}
{{- range $terms -}}
  {{- $_ := set . "matchExpressions" (concat (.matchExpressions | default list) $aside) -}}
{{- end -}}
{{- $affinity = mergeOverwrite $affinity (dict "nodeAffinity" (dict $required (dict "nodeSelectorTerms" $terms))) -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "gpuwarden.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels: {{- include "gpuwarden.selector" . | nindent 6 }}
  updateStrategy:
    # A node can have only one agent, so the old one must end first.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  template:
    metadata:
      labels: {{- merge (include "gpuwarden.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{- merge (deepCopy .Values.podAnnotations) $annotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "gpuwarden.name" . }}
      # NVML names processes by the host's pids.
      hostPID: true
      # A Service's variables could be taken for the agent's settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ ternary 900 15 $dra }}
      {{- range $key := list "priorityClassName" "runtimeClassName" "imagePullSecrets" "nodeSelector" "tolerations" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      affinity: {{- toYaml $affinity | nindent 8 }}
      containers:
        - name: agent
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: {{ prepend .Values.extraArgs "agent" | toJson }}
          env:
            - name: GPUWARDEN_KUBERNETES__NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            # These ask NVIDIA's runtime for the driver's libraries, and book no card.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
            {{- if .Values.config.kubernetes.follow_mig_label }}
            - {name: NVIDIA_MIG_CONFIG_DEVICES, value: all}
            {{- end }}
            # Where that runtime is not in use, the agent links the host's libraries here.
            - {name: LD_LIBRARY_PATH, value: /run/gpuwarden-driver}
            # Where `gpuwarden install` has left its hook on the node.
            - {name: GPUWARDEN_SHIM, value: "off"}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          {{- if $dra }}
          lifecycle:
            # While the GPU Operator clears the node, it stays until its claims are unprepared.
            preStop:
              exec: {command: [python3, -m, gpuwarden.kubernetes.dra.lingering]}
          {{- end }}
          ports:
            - {name: metrics, containerPort: {{ $port }}}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            # The first NVML call after a boot may take a minute.
            failureThreshold: 120
            terminationGracePeriodSeconds: 15
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            terminationGracePeriodSeconds: 15
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/gpuwarden, readOnly: true}
            - {name: run, mountPath: /run/gpuwarden}
            - {name: driver, mountPath: /run/gpuwarden-driver}
            - {name: state, mountPath: /var/lib/gpuwarden}
            - {name: cgroups, mountPath: /sys/fs/cgroup}
            {{- if $plugin }}
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            {{- end }}
            {{- if $dra }}
            - {name: plugins-registry, mountPath: /var/lib/kubelet/plugins_registry}
            - {name: cdi, mountPath: /var/run/cdi}
            {{- end }}
            {{- if $secret }}
            - {name: influxdb, mountPath: /etc/gpuwarden-influxdb, readOnly: true}
            {{- end }}
            {{- if $webhook }}
            - {name: webhook, mountPath: /etc/gpuwarden-webhook, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          # Part of the pod, so that each revision keeps its own. From a ConfigMap, a kubelet whose
          # cache lags would start the new agent on the old file.
          downwardAPI:
            items:
              - path: config.toml
                fieldRef: {fieldPath: "metadata.annotations['gpuwarden-config']"}
        - name: run
          hostPath: {path: /run/gpuwarden, type: DirectoryOrCreate}
        - name: driver
          emptyDir: {}
        - name: state
          hostPath: {path: /var/lib/gpuwarden, type: DirectoryOrCreate}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        {{- if $plugin }}
        {{- range list "device-plugins" "pod-resources" }}
        - name: {{ . }}
          hostPath: {path: {{ printf "%s/%s" $.Values.kubeletFolder . | quote }}, type: Directory}
        {{- end }}
        {{- end }}
        {{- if $dra }}
        - name: plugins-registry
          hostPath: {path: {{ printf "%s/plugins_registry" .Values.kubeletFolder | quote }}, type: Directory}
        - name: cdi
          hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}
        {{- end }}
        {{- if $secret }}
        - name: influxdb
          # Optional, because limits must not wait on telemetry.
          secret: {secretName: {{ $secret | quote }}, defaultMode: 256, optional: true}
        {{- end }}
        {{- if $webhook }}
        - name: webhook
          secret: {secretName: {{ $webhook | quote }}, defaultMode: 256, optional: true}
        {{- end }}
