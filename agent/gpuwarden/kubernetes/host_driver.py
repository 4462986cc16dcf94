"""NVIDIA's driver as the host has it, for nodes where no runtime puts it into containers."""

import ctypes
import itertools
import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

HOST_ROOT = Path("/proc/1/root")
# The chart puts this folder in the agent's LD_LIBRARY_PATH.
LINKS = Path("/run/gpuwarden-driver")
NVML = "libnvidia-ml.so"
GKE, OPERATOR = "home/kubernetes/bin/nvidia", "run/nvidia/driver"
ROOTS = (OPERATOR, GKE, "")
# The third is Bottlerocket's, and the last GKE's.
LIBRARY_FOLDERS = ("usr/lib/x86_64-linux-gnu", "usr/lib64", "usr/lib/nvidia/tesla", "lib64")
DEVICE_FOLDERS = ("dev", f"{OPERATOR}/dev")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class HostDriver:
    root: str  # one of ROOTS
    libraries: dict[str, Path]  # each one's path on the host, by every name that it has


def find_driver(host_root: Path) -> HostDriver | None:
    """Its libraries share a folder with others, but only their names end in its version."""
    for root, below in itertools.product(ROOTS, LIBRARY_FOLDERS):
        with suppress(OSError):
            names = _final_names(host_root / root / below)
            if version := names.get(f"{NVML}.1", "").removeprefix(NVML):
                own = {name: file for name, file in names.items() if file.endswith(f".so{version}")}
                return HostDriver(root, {n: Path("/", root, below, f) for n, f in own.items()})
    return None


def _final_names(folder: Path) -> dict[str, str]:
    """Links are followed only within the folder, since an absolute one would lead into our root."""
    entries = {entry.name: entry for entry in os.scandir(folder) if ".so" in entry.name}
    links = {name: Path(e).readlink().name for name, e in entries.items() if e.is_symlink()}
    final = {name: links.get(step := links.get(name, name), step) for name in entries}
    return {name: file for name, file in final.items() if file in entries and file not in links}


def find_device_files(names: Iterable[str], host_root: Path) -> dict[str, str]:
    """Each one's path on the host, by its path in a container. Our own /dev is no guide."""
    found: dict[str, str] = {}
    for name, folder in itertools.product(names, DEVICE_FOLDERS):
        with suppress(OSError):
            if (host_root / folder / name).is_char_device():
                found.setdefault(f"/dev/{name}", f"/{folder}/{name}")
    return found


def borrow(host_root: Path = HOST_ROOT, links: Path = LINKS) -> None:
    """Lets the agent's pod load the host's driver, unless its runtime has given it one."""
    if not links.is_dir():
        return
    for old in links.iterdir():  # The driver may have changed since our container last ran.
        old.unlink()
    try:
        ctypes.CDLL(f"{NVML}.1")
    except OSError:
        if driver := find_driver(host_root):
            for name, path in driver.libraries.items():
                (links / name).symlink_to(host_root / path.relative_to("/"))
            log.info("using the host's driver in %s", driver.libraries[f"{NVML}.1"].parent)


def is_borrowed(links: Path = LINKS) -> bool:
    return (links / f"{NVML}.1").is_symlink()
