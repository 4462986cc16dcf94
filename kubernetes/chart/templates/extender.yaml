{{- if (.Values.extender).enabled }}
{{- if ne .Values.config.kubernetes.mode "plugin" }}
  {{- fail "extender.enabled is only for config.kubernetes.mode plugin" }}
{{- end }}
{{- $name := printf "%s-extender" (include "gpuwarden.name" .) }}
{{- $scheduler := printf "%s-scheduler" (include "gpuwarden.name" .) }}
{{- $namespace := .Release.Namespace }}
{{- $labels := include "gpuwarden.partLabels" (list . "extender") | fromYaml | toJson }}
{{- $tls := include "gpuwarden.extenderTls" . | fromJson }}
{{- $local := printf "{name: %s, namespace: %q, labels: %s}" $name $namespace $labels }}
{{- $global := printf "{name: %s, labels: %s}" $name $labels }}
apiVersion: v1
kind: ServiceAccount
metadata: {{ $local }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ $global }}
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{ $global }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $namespace }}}
---
apiVersion: v1
kind: Secret
metadata: {{ $local }}
type: kubernetes.io/tls
data: {{ toJson $tls }}
---
apiVersion: v1
kind: Service
metadata: {{ $local }}
spec:
  selector: {{ $labels }}
  ports:
    - {port: 443, targetPort: https}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{ $local }}
spec:
  # Two would each promise the same room.
  replicas: 1
  selector:
    matchLabels: {{ $labels }}
  template:
    metadata:
      labels: {{ $labels }}
      annotations:
        certificate-digest: {{ get $tls "tls.crt" | sha256sum | quote }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "gpuwarden.placementPod" . | nindent 6 }}
      containers:
        - name: extender
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          {{- include "gpuwarden.placementContainer" . | nindent 10 }}
          args:
            - extender
            - --tls=/etc/gpuwarden-tls
            - --scheduler={{ $scheduler }}
            - --namespace={{ $namespace }}
            - --host=$(POD_IP)
            # GKE's firewall lets the API server reach this port of a pod.
            - --port=10250
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
          ports:
            - {name: https, containerPort: 10250}
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            failureThreshold: 6
            timeoutSeconds: 5
          volumeMounts:
            - {name: tls, mountPath: /etc/gpuwarden-tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: {{ $name }}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {{ $global }}
webhooks:
  - name: pod.gpuwarden.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 5
    clientConfig:
      caBundle: {{ get $tls "tls.crt" }}
      service: {name: {{ $name }}, namespace: {{ quote $namespace }}, path: /pod}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    matchConditions:
      - name: asks-for-a-gpu
        expression: >-
          (object.spec.containers + (has(object.spec.initContainers) ? object.spec.initContainers : []))
          .exists(c, has(c.resources) && has(c.resources.limits) &&
          {{ include "gpuwarden.deviceResources" . }}.exists(name, name in c.resources.limits))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{ $global }}
webhooks:
  - name: bind.gpuwarden.io
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    timeoutSeconds: 10
    clientConfig:
      caBundle: {{ get $tls "tls.crt" }}
      service: {name: {{ $name }}, namespace: {{ quote $namespace }}, path: /bind}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding]}
    matchConditions:
      - name: by-our-scheduler
        expression: request.userInfo.username == "system:serviceaccount:{{ $namespace }}:{{ $scheduler }}"
{{- end }}
