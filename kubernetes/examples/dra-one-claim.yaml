# Two containers use one claim, so each gets half of it: 10 cores and 4 GiB.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: together
spec:
  devices:
    requests:
      - name: gpu
        exactly:
          deviceClassName: gpu.gpuwarden.io
          selectors:
            - cel:
                expression: device.attributes["gpu.gpuwarden.io"].model.contains("H100")
          capacity:
            requests: {cores: 20, memory: 8Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: together
spec:
  terminationGracePeriodSeconds: 1
  resourceClaims:
    - {name: gpu, resourceClaimName: together}
  containers:
    - name: main
      image: nvidia/cuda:12.4.1-base-ubuntu22.04
      command: [sleep, infinity]
      resources:
        claims: [{name: gpu}]
    - name: side
      image: nvidia/cuda:12.4.1-base-ubuntu22.04
      command: [sleep, infinity]
      resources:
        claims: [{name: gpu}]
