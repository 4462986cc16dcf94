"""How the peers' preload libraries take their limits outside Kubernetes."""

from collections.abc import Mapping
from typing import NamedTuple


class Dialect(NamedTuple):
    variables: Mapping[str, str]
    # Fixed folders in which the library keeps what it takes for one container's state.
    private_folders: tuple[str, ...] = ()
    # What it logs when it goes on without enforcing anything.
    gives_up_with: str | None = None


DIALECTS = {
    "hami-core": Dialect(
        {
            "CUDA_DEVICE_SM_LIMIT": "{cores}",
            "GPU_CORE_UTILIZATION_POLICY": "force",  # Or it waits for its monitor to say so.
            "CUDA_DEVICE_MEMORY_SHARED_CACHE": "{folder}/hami.cache",
            "CUDA_REDIRECT": "{library}",
        },
        gives_up_with="SET_TASK_PID FAILED",
    ),
    "vgpu-manager": Dialect(
        {
            "CUDA_CORE_LIMIT": "{cores}",
            "MANAGER_VISIBLE_DEVICES": "{uuid}",
            # Knows its own processes by their mount namespace. Mode 0 would charge a tenant
            # for its neighbours' work.
            "MANAGER_COMPATIBILITY_MODE": "100",
            "CUDA_SM_SHARED_BUCKET": "true",  # As its device plugin sets it.
            # It moves memory by making it managed. HAMi-core has no such setting.
            "CUDA_MEM_OVERSOLD": "{swap}",
            # Each keeps limit / ratio, an equal part of the card, as under its device plugin's
            # memory scaling. Otherwise the first would pin the card, and the last would thrash.
            "CUDA_MEM_LIMIT": "{card_mib}m",
            "CUDA_MEM_RATIO": "{swappers}",
        },
        # The first process stores its limits there, and later ones would take those for theirs.
        ("/etc/vgpu-manager", "/tmp/.vgpu_lock", "/tmp/.sm_node"),
    ),
}


def fill(variables: Mapping[str, str], values: Mapping[str, object]) -> dict[str, str]:
    """A variable that needs a value of None is left out, as {cores} is where there is no share."""
    filled = {}
    for name, text in variables.items():
        needed = {key: value for key, value in values.items() if f"{{{key}}}" in text}
        if None not in needed.values():
            for key, value in needed.items():
                text = text.replace(f"{{{key}}}", str(value))
            filled[name] = text
    return filled
