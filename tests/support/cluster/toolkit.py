"""Stands in for NVIDIA's container runtime: gives a container the cards that it names.

Usage: toolkit.py DRIVER SIMULATOR RUNC_ARGUMENT...
"""

import json
import os
import sys
from pathlib import Path


def add_cards(spec: dict, driver: str, simulator: str) -> None:
    variables = dict(entry.partition("=")[::2] for entry in spec["process"]["env"])
    cards = variables.get("NVIDIA_VISIBLE_DEVICES", "")
    if cards in ("", "void"):
        return
    variables |= {"LD_LIBRARY_PATH": "/driver", "GPUWARDEN_SIM": simulator}
    if cards != "all":  # The simulator has no device file for each card, to leave the others out.
        variables["CUDA_VISIBLE_DEVICES"] = cards
    spec["process"]["env"] = [f"{name}={value}" for name, value in variables.items()]
    spec["mounts"] += [
        {"type": "bind", "source": source, "destination": target, "options": ["rbind", mode]}
        for source, target, mode in ((driver, "/driver", "ro"), (simulator, simulator, "rw"))
    ]


def add_claims(spec: dict) -> None:
    """What containerd does from 1.7 on, but for all of a pod's containers alike."""
    state, annotations = Path("/var/lib/kubelet/dra_manager_state"), spec["annotations"]
    if annotations.get("io.kubernetes.cri.container-type") != "container" or not state.exists():
        return
    claims = json.loads(json.loads(state.read_text())["Data"]).get("ClaimInfoStateList") or ()
    wanted = {
        name
        for claim in claims
        if any(uid in spec["linux"]["cgroupsPath"] for uid in claim["PodUIDs"])
        for driver in claim["DriverState"].values()
        for device in driver["Devices"]
        for name in device["CDIDeviceIDs"]
    }
    for cdi in (json.loads(path.read_text()) for path in Path("/run/cdi").glob("*.json")):
        for device in cdi["devices"]:
            if f"{cdi['kind']}={device['name']}" in wanted:
                edits = device["containerEdits"]
                spec["process"]["env"] += edits["env"]
                spec["mounts"] += [
                    {"source": m["hostPath"], "destination": m["containerPath"]}
                    | {"type": "bind", "options": m["options"]}
                    for m in edits["mounts"]
                ]


if __name__ == "__main__":
    driver, simulator, *arguments = sys.argv[1:]
    file = Path(arguments[arguments.index("--bundle") + 1], "config.json")
    add_claims(spec := json.loads(file.read_text()))
    add_cards(spec, driver, simulator)
    file.write_text(json.dumps(spec))
    os.execvp("runc", ["runc", *arguments])
