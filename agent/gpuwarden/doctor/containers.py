"""Checks of the shim, and of its way into each runtime's containers."""

import asyncio
import filecmp
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import aiohttp

from gpuwarden.discovery.runtimes import RuntimeSilentError, get_json
from gpuwarden.doctor.findings import Finding, fail, ok, warn
from gpuwarden.errors import UserError
from gpuwarden.host.native import native_path
from gpuwarden.inject.hook import AUDITOR_NAME, SHIM_NAME
from gpuwarden.install import docker, layout, nvidia_runtime
from gpuwarden.install.tree import Tree

INSTALL = "run `sudo gpuwarden install`"
PAUSED = "so its containers are paused, not gated"
PATIENCE = 5


def check_shim() -> Iterator[Finding]:
    try:
        shim, installed = native_path(SHIM_NAME), layout.CURRENT / SHIM_NAME
        auditor = native_path(AUDITOR_NAME)
    except UserError:
        yield fail("shim", "it is missing from the package", "reinstall gpuwarden")
        return
    preload = {"LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {shim}", "LD_AUDIT": str(auditor)}
    trial = subprocess.run(["/bin/sh", "-c", ":"], env=preload, capture_output=True, text=True)
    if trial.returncode or trial.stderr:
        yield fail("shim", f"it does not load: {trial.stderr.strip()}", "reinstall gpuwarden")
    elif not installed.exists():
        yield warn("shim", "it loads, but is not installed for containers", INSTALL)
    elif not filecmp.cmp(shim, installed, shallow=False):
        yield warn("shim", "containers get another version's", INSTALL)
    else:
        yield ok("shim", f"it loads, and containers get {installed.resolve()}")


def _check_docker(socket: Path) -> Finding:
    try:
        info = asyncio.run(asyncio.wait_for(get_json(socket, "/info"), PATIENCE))
        default = info["DefaultRuntime"]
    except (OSError, aiohttp.ClientError, RuntimeSilentError, ValueError, LookupError, TypeError):
        fact = f"{socket} does not answer, so labels cannot be read"
        return fail("Docker", fact, "start Docker, and run this as root")
    if str(default).startswith(docker.PREFIX):
        return ok("Docker", f"its default runtime, {default}, adds the shim")
    return warn(
        "Docker", f"its default runtime is {default}, {PAUSED}", f"{INSTALL}, and reload Docker"
    )


def _check_podman(socket: Path) -> Finding:
    if not layout.HOOK_SPEC.exists():
        return warn("Podman", f"it has no hook, {PAUSED}", INSTALL)
    if not socket.exists():
        fact = "its API is off, and the service cannot read labels without it"
        return warn("Podman", fact, "run `systemctl enable --now podman.socket`")
    return ok("Podman", "it has the hook, and an API socket")


def _check_containerd() -> Finding:
    if not shutil.which("ctr"):
        return fail("containerd", "`ctr` is not on PATH, so labels cannot be read", "install it")
    if not layout.RUNC.exists():
        return warn("containerd", f"there is no wrapper for runc, {PAUSED}", INSTALL)
    return ok("containerd", f"containers that are run through {layout.RUNC} get the shim")


def check_nvidia_runtime(tree: Tree) -> Finding:
    if nvidia_runtime.is_wrapped(tree):
        return ok("toolkit", "containers that are run with `--runtime nvidia` get the shim")
    return warn("toolkit", f"NVIDIA's runtime does not call gpuwarden's, {PAUSED}", INSTALL)


def check_runtimes(run: Path) -> Iterator[Finding]:
    found = []
    if (socket := run / "docker.sock").exists():
        found.append(_check_docker(socket))
    if shutil.which("podman"):
        found.append(_check_podman(run / "podman/podman.sock"))
    if (run / "containerd/containerd.sock").exists():
        found.append(_check_containerd())
    if layout.NVIDIA_CONFIG.exists():
        found.append(check_nvidia_runtime(Tree(Path("/"), dry_run=True)))
    yield from found or [ok("runtimes", "no Docker, Podman or containerd was found")]
