"""All that the agent knows of how the shim gets into a process."""

import re
from collections.abc import Mapping
from pathlib import Path

from gpuwarden.inject.hook import FOLDER, PRELOAD

HOST_CONFIG = Path("/etc/ld.so.conf.d/gpuwarden.conf")  # It exists under `install --host`.
CUDA_FRONT = b"/libgpuwarden-cuda.so"
CONTAINER_LIST = f"/etc/{PRELOAD}"
CONTAINER_SOCKETS = f"/{FOLDER}/run"
# A line of /proc/PID/maps that is part of a shim of any release: start, end, and whether it runs.
MAPPING = re.compile(rb"(\w+)-(\w+) r-(.)p .*/libgpuwarden-shim\.so(?: \(deleted\))?$")

_LOADER_LISTS = (b"LD_PRELOAD", b"LD_AUDIT")


def is_offered(environment: Mapping[bytes, bytes]) -> bool:
    return any(b"libgpuwarden-" in environment.get(name, b"") for name in _LOADER_LISTS)
