"""The chart's preStop hook, which keeps the agent while the GPU Operator clears the node.

The Operator sends the agent away before it drains pods, and a pod cannot end until its claims are
unprepared. Nor can the agent simply stay, since it holds the driver open.
"""

import asyncio
import socket
from contextlib import suppress
from pathlib import Path

from gpuwarden.config import load_config
from gpuwarden.config.sections import KubernetesSettings
from gpuwarden.kubernetes.client import Api, ApiError
from gpuwarden.kubernetes.dra.cdi import PREFIX

LABELS = ("nvidia.com/gpu.deploy.client", "nvidia.com/gpu.deploy.operator-validator")
INTERVAL = 1.0


async def linger(settings: KubernetesSettings) -> None:
    selector = f"metadata.name={settings.node or socket.gethostname().lower()}"
    api, is_paused = await Api.open(settings.kubeconfig), False
    try:
        while any(settings.cdi_folder.glob(f"{PREFIX}*.json")):
            with suppress(ApiError):  # What was last seen holds.
                nodes = (await api.call("GET", "nodes", query={"fieldSelector": selector}))["items"]
                is_paused = any(
                    "paused-for-" in (node["metadata"].get("labels") or {}).get(label, "")
                    for node in nodes
                    for label in LABELS
                )
            if not is_paused:
                return
            await asyncio.sleep(INTERVAL)
    finally:
        await api.close()


if __name__ == "__main__":
    asyncio.run(linger(load_config(Path("/etc/gpuwarden/config.toml")).kubernetes))
