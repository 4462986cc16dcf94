"""What /proc shows of a process that no shim holds. Any of it can block, and raise OSError.

The process can forge most of it, so it decides nothing but words, and none of its text is kept.
"""

import os
import re
import struct
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpuwarden.host.paths import SHIM_SOCKET_NAME, Paths
from gpuwarden.host.procfs import Process
from gpuwarden.model.tenant import Run
from gpuwarden.node import shim_loading
from gpuwarden.node.other_shims import contracts_of

MOST_BYTES = 1 << 20
AT_BASE, AT_SECURE = 7, 23

_AUXV_ENTRY = struct.Struct("QQ")
_DRIVER = re.compile(rb"/libcuda\.so(?:\.(\d{3,4})\.\d)?")
_MUSL = re.compile(rb"/ld-musl-|[-/]musl/(?:lib/)?libc\.so")
_LOADER = re.compile(r"ld(-linux|-\d|\.so)")


@dataclass(frozen=True)
class Evidence:
    contracts: frozenset[int] = frozenset()  # of the shims that it has loaded
    was_answered: bool = False  # by some agent
    has_cuda: bool = True
    driver: int | None = None  # the major version of the library that it has loaded
    is_static: bool = False
    is_musl: bool = False
    is_privileged: bool = False  # so that the loader ignores its environment
    is_offered: bool = False  # by its environment
    is_hooked: bool = False  # it has a container's mounts of ours
    has_front: bool = False
    host_is_set_up: bool = False  # by `install --host`
    opts_out: bool = False
    run_declined: bool | None = None  # None without a living `run`
    names_folder: bool = False  # by GPUWARDEN_DIR
    sees_socket: bool = False


def gather(process: Process, run: Run | None, socket: Path) -> Evidence:
    folder = Path(f"/proc/{process.pid}")
    drivers: set[int] = set()
    is_musl = was_answered = has_front = False
    with (folder / "maps").open("rb") as maps:
        for line in maps:
            if b"libcuda" in line and (found := _DRIVER.search(line)):
                drivers.add(int(found[1] or 0))
            is_musl |= b"musl" in line and bool(_MUSL.search(line))
            has_front |= shim_loading.CUDA_FRONT in line
            was_answered |= b"/memfd:gpuwarden-limits" in line
    with (folder / "mountinfo").open("rb") as mounts:
        ours = shim_loading.CONTAINER_SOCKETS.encode()
        is_hooked = any(line.split(b" ")[4] == ours for line in mounts)
    variables = dict(entry.partition(b"=")[::2] for entry in _strings(folder / "environ"))
    named = variables.get(b"GPUWARDEN_DIR", b"")
    usual = shim_loading.CONTAINER_SOCKETS if is_hooked else str(Paths().runtime)
    contracts = frozenset(contracts_of(process.pid))
    # Last, since a process that has begun to exit shows nothing in any of these files.
    auxv = _auxv(folder)
    is_loader = _LOADER.match(process.executable_name() or "")
    return Evidence(
        contracts=contracts,
        was_answered=was_answered,
        has_cuda=bool(drivers),
        driver=max(drivers, default=0) or None,
        is_static=auxv.get(AT_BASE) == 0 and not is_loader,
        is_musl=is_musl,
        is_privileged=bool(auxv.get(AT_SECURE)),
        is_offered=shim_loading.is_offered(variables),
        is_hooked=is_hooked,
        has_front=has_front,
        host_is_set_up=shim_loading.HOST_CONFIG.exists(),
        opts_out=variables.get(b"GPUWARDEN_SHIM") == b"off",
        run_declined=_declined(run) if run else None,
        names_folder=bool(named),
        sees_socket=bool(contracts) and _leads_to(folder, os.fsdecode(named) or usual, socket),
    )


def _strings(file: Path) -> list[bytes]:
    with file.open("rb") as opened:
        return opened.read(MOST_BYTES).split(b"\0")


def _auxv(folder: Path) -> dict[int, int]:
    raw = (folder / "auxv").read_bytes()
    if not raw:
        raise ProcessLookupError("it has no memory")
    return dict(_AUXV_ENTRY.iter_unpack(raw[: len(raw) - len(raw) % _AUXV_ENTRY.size]))


def _declined(run: Run) -> bool | None:
    with suppress(OSError):
        words = [*_strings(Path(f"/proc/{run.pid}/cmdline")), b"--"]
        if Process(run.pid, run.start_ticks).is_alive():
            return b"--no-shim" in words[: words.index(b"--")]
    return None


def _leads_to(folder: Path, sockets: str, socket: Path) -> bool:
    """The path is the tenant's, so it is only compared, and never opened."""
    start = "root" if sockets.startswith("/") else "cwd"
    with suppress(OSError):
        return Path(f"{folder}/{start}/{sockets}/{SHIM_SOCKET_NAME}").samefile(socket)
    return False
