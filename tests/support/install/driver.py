"""The simulated driver, laid out in a sandbox as NVIDIA's installer lays out the real one."""

import shutil

from gpuwarden.host.native import native_path
from runtimes.sandbox import Sandbox

SYSTEM = "/usr/lib/x86_64-linux-gnu"
NAMES = ("libcuda.so", "libnvidia-ml.so")


def put_driver(node: Sandbox, version: str, folder: str = SYSTEM) -> None:
    node.path(folder).mkdir(exist_ok=True)
    for name in NAMES:
        file = node.path(f"{folder}/{name}")
        shutil.copy(native_path(f"sim/{name}.1"), f"{file}.{version}")
        file.with_name(f"{name}.1").symlink_to(f"{name}.{version}")
        file.symlink_to(f"{name}.1")


def remove_driver(node: Sandbox, folder: str = SYSTEM) -> None:
    for name in NAMES:
        for file in list(node.path(folder).glob(f"{name}*")):
            file.unlink()
