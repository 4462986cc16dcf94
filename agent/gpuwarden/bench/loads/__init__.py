"""What the benchmark runs as tenants: the same program on every path."""

import sys

PROGRAM = [sys.executable, "-m", __name__]
_CLASSES = {
    **dict.fromkeys(("steady", "deep", "graph"), "driver:Spinning"),
    "requests": "driver:Requests",
    "train": "training:Training",
    "tiny": "pytorch:TinyKernels",
    "decode": "inference:Decoding",
    "infer": "inference:Inference",
    "model": "model:Model",
    "compute": "neighbours:Compute",
    "bandwidth": "neighbours:Bandwidth",
    "pcie": "neighbours:Pcie",
    "command": "own_command:OwnCommand",
}
LOADS = {load: f"{__name__}.{place}" for load, place in _CLASSES.items()}
