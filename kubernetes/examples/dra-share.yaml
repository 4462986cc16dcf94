# Each pod of this Deployment gets 30% of one card's time and 30000 MiB of its memory.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: share
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.gpuwarden.io
            capacity:
              requests: {cores: 30, memory: 30000Mi}
      config:
        - opaque:
            driver: gpu.gpuwarden.io
            parameters: {policy: strict}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: share
spec:
  selector:
    matchLabels: {app: share}
  template:
    metadata:
      labels: {app: share}
    spec:
      terminationGracePeriodSeconds: 1
      resourceClaims:
        - {name: gpu, resourceClaimTemplateName: share}
      containers:
        - name: main
          image: nvidia/cuda:12.4.1-base-ubuntu22.04
          command: [sleep, infinity]
          resources:
            claims: [{name: gpu}]
