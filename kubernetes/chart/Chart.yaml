apiVersion: v2
name: gpuwarden
description: A node agent that holds pods to their share of an NVIDIA GPU
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.28.0-0"
keywords: [gpu, nvidia, device-plugin]
