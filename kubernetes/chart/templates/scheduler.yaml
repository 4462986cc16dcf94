{{- /*
The stock scheduler, with the extender. A pod's schedulerName cannot be changed, so all of this
outlives the release: with no extender to ask, it places the pods that still wait for it.
*/}}
{{- define "gpuwarden.schedulerConfig" -}}
{{- $name := include "gpuwarden.name" . -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  resourceName: {{ $name }}-scheduler
  resourceNamespace: {{ quote .Release.Namespace }}
# So that a pod that has waited long still starts soon after there is room.
podMaxBackoffSeconds: 2
# The extender sees only the nodes that the scheduler has looked at.
percentageOfNodesToScore: 100
profiles:
  - schedulerName: {{ $name }}-scheduler
extenders:
  - urlPrefix: https://{{ $name }}-extender.{{ .Release.Namespace }}.svc
    filterVerb: filter
    nodeCacheCapable: true
    ignorable: true
    httpTimeout: 5s
    enableHTTPS: true
    tlsConfig:
      caData: {{ get (include "gpuwarden.extenderTls" . | fromJson) "tls.crt" }}
{{- end }}

{{- if (.Values.extender).enabled }}
{{- $name := printf "%s-scheduler" (include "gpuwarden.name" .) }}
{{- $namespace := .Release.Namespace }}
{{- $labels := include "gpuwarden.partLabels" (list . "scheduler") | fromYaml | toJson }}
{{- $kept := printf "labels: %s, annotations: {helm.sh/resource-policy: keep}" $labels }}
{{- $local := printf "{name: %s, namespace: %q, %s}" $name $namespace $kept }}
{{- $subjects := printf "[{kind: ServiceAccount, name: %s, namespace: %q}]" $name $namespace }}
{{- $image := (include "gpuwarden.extenderValues" . | fromJson).schedulerImage }}
{{- /* A managed cluster's version has a suffix, such as -gke.100, that no image has. */}}
{{- $version := regexFind `^v\d+\.\d+\.\d+` .Capabilities.KubeVersion.Version }}
apiVersion: v1
kind: ServiceAccount
metadata: {{ $local }}
{{- range list "kube-scheduler" "volume-scheduler" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $name }}-as-{{ . }}, {{ $kept }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:{{ . }}"}
subjects: {{ $subjects }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ $local }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ $local }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: {{ $subjects }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{ $local }}
spec:
  # One leads, and the other takes over if that one hangs or its node is lost.
  replicas: 2
  selector:
    matchLabels: {{ $labels }}
  template:
    metadata:
      labels: {{ $labels }}
      annotations:
        scheduler-config: {{ include "gpuwarden.schedulerConfig" . | quote }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "gpuwarden.placementPod" . | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ $labels }}
      containers:
        - name: scheduler
          image: {{ printf "%s:%s" $image.repository ($image.tag | default $version) | quote }}
          {{- include "gpuwarden.placementContainer" . | nindent 10 }}
          command:
            - kube-scheduler
            - --config=/etc/scheduler/config.yaml
            - --authentication-skip-lookup
            # Nothing tells it when the extender has gone.
            - --pod-max-in-unschedulable-pods-duration=10s
          readinessProbe:
            httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
            timeoutSeconds: 5
          volumeMounts:
            - {name: config, mountPath: /etc/scheduler, readOnly: true}
      volumes:
        - name: config
          downwardAPI:
            items:
              - path: config.yaml
                fieldRef: {fieldPath: "metadata.annotations['scheduler-config']"}
{{- end }}
