# The agent's pod is privileged, and shares the host's pids and cgroup namespace. It writes to the
# host's /run/gpuwarden, /var/lib/gpuwarden and /sys/fs/cgroup, and to the kubelet's plugin folders
# and /var/run/cdi as its mode needs. It reads pods and nodes, and creates Events. In mode plugin it
# also patches nodes' status. In mode dra it reads ResourceClaims and keeps ResourceSlices.

image:
  # No image is published. Build kubernetes/Containerfile, and name your copy here.
  repository: localhost/gpuwarden
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The agent's config file, as YAML; any of its sections can be added. The permissions, mounts and
# probes follow from it, and a change restarts the agents one node at a time.
config:
  kubernetes:
    # plugin: be the device plugin. follow: enforce what HAMi's or Volcano's scheduler assigned.
    # dra: be a DRA driver, with which the stock scheduler places by card.
    mode: plugin
    # Or spread. It chooses among a node's cards; kubernetes/scheduler.yaml chooses among nodes.
    placement: binpack
    follow_mig_label: false
  containers:
    # The host's /run. Under k3s, /proc/1/root/run/k3s.
    run_folder: /proc/1/root/run
  # /metrics, and /healthz for the probes, with no token. Scrape with honor_labels, or Prometheus
  # renames a tenant's namespace, pod and container.
  prometheus:
    # "::" where pods have only IPv6.
    host: 0.0.0.0
    port: 9394

# In mode plugin, makes a pod that fits no single card wait instead of failing. It adds a scheduler
# for GPU pods; see docs/guide/kubernetes.md.
extender:
  enabled: false
  schedulerImage:
    # Or your mirror of it.
    repository: registry.k8s.io/kube-scheduler
    # The cluster's version, if empty.
    tag: ""
  # These three are for both the extender and the scheduler, which need no GPU.
  nodeSelector: {}
  tolerations: []
  resources:
    requests:
      cpu: 100m
      memory: 256Mi

# For `gpuwarden agent`, such as --dry-run or --simulate.
extraArgs: []
extraEnv: []

# The server itself is config.influxdb.url.
influxdb:
  # A Secret of yours, whose token can be replaced with no restart.
  existingSecret: ""
  tokenKey: token
  # The key in that Secret of the server's certificate authority, if it is a private one.
  caKey: ""
  # Or a token for the chart to put in a Secret.
  token: ""

# A Secret of yours with the URL to post events to. Their kinds are config.webhook.kinds.
webhook:
  existingSecret: ""
  urlKey: url

# A ConfigMap of the dashboards, for the sidecar of Grafana's chart.
dashboards:
  enabled: false
  # The release's, if empty.
  namespace: ""
  labels:
    grafana_dashboard: "1"

# For the Prometheus Operator: the alert rules, and a scrape of the agents. Give each the labels
# that your Prometheus selects, such as `release: kube-prometheus-stack`.
prometheusRule:
  enabled: false
  labels: {}
podMonitor:
  enabled: false
  labels: {}

# The kubelet's --root-dir on the host.
kubeletFolder: /var/lib/kubelet
# For the agent's pod, which needs none. If it is NVIDIA's, GPU pods must name it too.
runtimeClassName: ""
# For a system class, the chart adds the ResourceQuota that GKE requires.
priorityClassName: system-node-critical
# Name the GPU nodes: without NVML the agent does not start.
nodeSelector: {}
affinity: {}
tolerations:
  - key: nvidia.com/gpu
    operator: Exists
    effect: NoSchedule
podLabels: {}
podAnnotations: {}
# No limits: an agent that is throttled or killed leaves paused tenants waiting.
resources:
  requests:
    cpu: 200m
    memory: 256Mi
