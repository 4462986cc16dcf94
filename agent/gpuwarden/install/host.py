"""`install --host`: the loader's cache leads every process on the host to the fronts.

The auditor in /etc/ld.so.preload would also catch a driver that a program finds by its own path.
But it would reach init and sshd too: a miss costs one job its slice, while a fault in a preload can
cost the node. systemd/follow-driver makes the links.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Literal

from gpuwarden.errors import UserError
from gpuwarden.install import layout, systemctl
from gpuwarden.install.tree import Tree

LOADER = "/lib64/ld-linux-x86-64.so.2"
# With -X it writes the cache, and leaves other packages' links as they are.
LDCONFIG = ("/sbin/ldconfig", "-X")
SYSTEM_FOLDERS = ("/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib")
_TRIAL = """
import ctypes
print("front" if hasattr(ctypes.CDLL("libcuda.so.1"), "gpuwarden_real_library") else "driver")
"""
_INSTEAD = "use --no-host, and start jobs with `gpuwarden run`"


def is_installed(tree: Tree) -> bool:
    return tree.has(layout.HOST_CONFIG)


def require_supported() -> None:
    for name in ("apptainer", "singularity"):
        if (program := shutil.which(name)) and takes_any_entry(
            said := _call(program, "--version").stdout
        ):
            raise UserError(
                f"with --host, {said.strip()} could give a container the shim without the driver; "
                f"upgrade to Apptainer 1.2 or SingularityCE 3.11.1, or {_INSTEAD}"
            )
    # By what the loader says, since distributions have added this to older versions.
    if "x86-64-v2 (supported, searched)" not in _call(LOADER, "--help").stdout:
        raise UserError(f"--host needs glibc 2.33 or later, and a CPU with x86-64-v2; {_INSTEAD}")


def takes_any_entry(said: str) -> bool:
    """Whether its --nv picks at random among the cache's entries for a name, and not the first."""
    found = re.search(r"(\d+)\.(\d+)[.-](\d+)", said)
    mended = (1, 2, 0) if said.startswith("apptainer") else (3, 11, 1)
    return found is not None and tuple(map(int, found.groups())) < mended


def what_loads() -> Literal["front", "driver", "nothing"]:
    """What a new program with an empty environment gets when it asks for CUDA's driver."""
    trial = _call(sys.executable, "-I", "-S", "-c", _TRIAL)
    if trial.returncode:
        return "nothing"
    return "front" if trial.stdout.strip() == "front" else "driver"


def put(tree: Tree, *, use_systemd: bool) -> None:
    is_real = tree.root == Path("/") and not tree.dry_run
    had_driver = is_real and what_loads() != "nothing"
    _stop_watching(tree, use_systemd=use_systemd)
    values = {
        "HOST": str(layout.HOST),
        "CURRENT": str(layout.CURRENT),
        "SYSTEM": " ".join(SYSTEM_FOLDERS),
    }
    tree.write(layout.FOLLOW_DRIVER, layout.template("follow-driver", **values), 0o755)
    for unit in layout.HOST_UNITS:
        tree.write(unit, layout.template(unit.name))
    tree.link(layout.HOST_ENABLED, str(layout.HOST_WATCH))
    tree.write(layout.HOST_CONFIG, f"# `gpuwarden install --host`\n{layout.HOST}\n".encode())
    _run(tree, *LDCONFIG)
    _run(tree, str(layout.FOLLOW_DRIVER))
    if is_real and what_loads() != "front":
        if had_driver:
            remove(tree, use_systemd=use_systemd)
            raise UserError(
                "the loader did not put the shim before the driver, so --host was undone; see "
                f"that /etc/ld.so.conf includes {layout.HOST_CONFIG}, or {_INSTEAD}"
            )
        tree.say("warning", "no driver is installed", "programs get the shim once there is one")
    if use_systemd:
        systemctl.run(tree, "start", layout.HOST_WATCH.name)


def remove(tree: Tree, *, use_systemd: bool) -> None:
    """The links go last: NVIDIA's container toolkit fails on a cache that names a missing file."""
    _stop_watching(tree, use_systemd=use_systemd)
    is_cached = is_installed(tree) or tree.has(layout.HOST)
    for path in (layout.HOST_ENABLED, *layout.HOST_UNITS, layout.HOST_CONFIG):
        tree.remove(path)
    _remove_beside_driver(tree)
    if is_cached:
        _run(tree, *LDCONFIG)
    tree.remove(layout.HOST)


def _remove_beside_driver(tree: Tree) -> None:
    for folder in (Path(system, "glibc-hwcaps/x86-64-v2") for system in SYSTEM_FOLDERS):
        for link in sorted(tree.locate(folder).glob("lib*")):
            if link.is_symlink() and link.readlink().parent == layout.CURRENT:
                tree.remove(folder / link.name)
    made = (tree.read(layout.HOST / "made") or b"").decode().splitlines()
    for folder in map(Path, sorted(set(made), reverse=True)):
        if tree.has(folder) and not any(tree.locate(folder).iterdir()):
            tree.remove(folder)


def _stop_watching(tree: Tree, *, use_systemd: bool) -> None:
    """Two ldconfigs at once would write to the same draft of the cache."""
    for unit in layout.HOST_UNITS:
        if use_systemd and tree.has(unit):
            systemctl.run(tree, "stop", unit.name)


def _run(tree: Tree, *command: str) -> None:
    def call() -> None:
        if (done := _call(*command)).returncode:
            cause = done.stderr.strip().rpartition("\n")[2]
            raise UserError(f"{command[0]} failed: {cause}; mend that and run the command again")

    if tree.root == Path("/"):  # Another root is nothing to this machine's loader.
        tree.do("run", " ".join(command), call)


def _call(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, env={}, capture_output=True, text=True, check=False)
