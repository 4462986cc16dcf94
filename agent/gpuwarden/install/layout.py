"""Where things are installed, and the templates in systemd/ that they are made from."""

import re
from pathlib import Path

from gpuwarden.host.native import native_path
from gpuwarden.node import shim_loading

SERVICE = "gpuwarden.service"
UNIT = Path("/etc/systemd/system") / SERVICE
ENABLED = Path("/etc/systemd/system/multi-user.target.wants") / SERVICE
CONFIG = Path("/etc/gpuwarden/config.toml")
CDI_SPEC = Path("/etc/cdi/gpuwarden.json")
# The one folder that both Podman and CRI-O read without being told to.
HOOK_SPEC = Path("/usr/share/containers/oci/hooks.d/gpuwarden.json")
DOCKER_CONFIG = Path("/etc/docker/daemon.json")
NVIDIA_CONFIG = Path("/etc/nvidia-container-runtime/config.toml")
LIBRARY = Path("/usr/local/lib/gpuwarden")
CURRENT = LIBRARY / "current"
HOOK = LIBRARY / "oci-hook"
RUNC = LIBRARY / "runc"
UNDER_NVIDIA = LIBRARY / "under-nvidia"
HOST = LIBRARY / "host"
HOST_CONFIG = shim_loading.HOST_CONFIG
FOLLOW_DRIVER = HOST / "follow-driver"
HOST_WATCH = UNIT.with_name("gpuwarden-host.path")
HOST_UNITS = (HOST_WATCH, HOST_WATCH.with_suffix(".service"))
HOST_ENABLED = ENABLED.with_name(HOST_WATCH.name)


def template(name: str, **values: str) -> bytes:
    """Each @NAME@ in the file is replaced by its value."""
    text = native_path(f"systemd/{name}").read_text()
    return re.sub(r"@([A-Z]+)@", lambda blank: values[blank[1]], text).encode()
