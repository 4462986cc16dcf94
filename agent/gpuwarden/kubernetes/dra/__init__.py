"""The driver for Dynamic Resource Allocation, with which the stock scheduler places by card."""

DRIVER = "gpu.gpuwarden.io"
API = "/apis/resource.k8s.io/v1"
