"""Reading cgroup membership, and making child cgroups in the v2 hierarchy."""

import errno
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from gpuwarden.host.procfs import mount_table, read_proc_bytes

PAUSE_PREFIX = "gpuwarden-pause-"
UNIFIED = ""
# On a v1 or hybrid host, the hierarchies most likely to name a workload.
PREFERRED_HIERARCHIES = (UNIFIED, "name=systemd", "pids", "memory")
# A path that climbs is outside our cgroup namespace, and means nothing here.
_MEMBERSHIP = re.compile(rf"^\d+:({'|'.join(PREFERRED_HIERARCHIES)}):(/(?!\.\.).*)", re.MULTILINE)
_PAUSE_SUFFIX = re.compile(rf"(/{PAUSE_PREFIX}\d+)+$")
# The kernel says ENODEV of a cgroup that goes while it is read.
_NO_SUCH_CGROUP = (errno.ENOENT, errno.ENOTDIR, errno.ENODEV, errno.ENAMETOOLONG)
_NOT_TEXT = re.compile("[\udc80-\udcff\ufffd]")
_SPELT_BYTE = re.compile("\ufffd([89a-f][0-9a-f])".encode())


def _as_text(raw: bytes) -> str:
    """A name may be any bytes. One that is not UTF-8 is spelt as U+FFFD and its two hex digits.

    That can be stored and shown, and leads back to the cgroup. systemd has taken the backslash.
    """
    if raw.isascii():
        return raw.decode()

    def spelt(found: re.Match[str]) -> str:
        return "".join(f"\ufffd{byte:x}" for byte in found[0].encode(errors="surrogateescape"))

    return _NOT_TEXT.sub(spelt, raw.decode(errors="surrogateescape"))


def _on_disk(cgroup: str) -> str:
    if cgroup.isascii():
        return cgroup
    raw = cgroup.encode(errors="surrogateescape")
    return os.fsdecode(_SPELT_BYTE.sub(lambda found: bytes([int(found[1], 16)]), raw))


def under(root: Path, cgroup: str) -> Path:
    return root / _on_disk(cgroup).lstrip("/")


def membership(pid: int) -> dict[str, str]:
    """A process's cgroup by hierarchy, best first, as if it had not been moved for pausing."""
    found = dict(_MEMBERSHIP.findall(_as_text(read_proc_bytes(pid, "cgroup") or b"")))
    return {name: _unpaused(found[name]) for name in PREFERRED_HIERARCHIES if name in found}


def _unpaused(path: str) -> str:
    return _PAUSE_SUFFIX.sub("", path) or "/" if PAUSE_PREFIX in path else path


def contains(cgroup: str, path: str) -> bool:
    return cgroup in ("/", path) or path.startswith(cgroup + "/")


def lineage(path: str) -> list[str]:
    """Every cgroup that contains it, itself included."""
    parts = path.split("/")
    return ["/".join(parts[:end]) or "/" for end in range(1, len(parts) + 1)]


@dataclass(frozen=True)
class CgroupMounts:
    unified: Path | None
    legacy: tuple[Path, ...] = ()

    @classmethod
    def discover(cls) -> Self:
        mounts = mount_table()
        unified = next((point for point, kind in mounts if kind == "cgroup2"), None)
        return cls(unified, tuple(point for point, kind in mounts if kind == "cgroup"))

    def inode(self, cgroup: str) -> int | None:
        """Tells a cgroup from a later one at the same path. None if there is no such cgroup."""
        for root in filter(None, (self.unified, *self.legacy)):
            try:
                return os.stat(f"{root}/{_on_disk(cgroup)}").st_ino  # noqa: PTH116 (it costs less)
            except OSError as error:
                if error.errno not in (*_NO_SUCH_CGROUP, errno.EACCES):
                    raise
        return None

    def folder(self, cgroup: str) -> Path:
        if self.unified is None:
            raise FileNotFoundError("cgroup v2 is not mounted")
        return under(self.unified, cgroup)

    def move_to_child(self, pid: int, name: str) -> str:
        """Move a process to a new cgroup just below its own, so that all its limits still apply."""
        parent = membership(pid).get(UNIFIED)
        if parent is None:
            raise FileNotFoundError("the process is in no v2 cgroup")
        child = f"{parent.rstrip('/')}/{name}"
        folder = self.folder(child)
        folder.mkdir(exist_ok=True)
        try:
            move_process(pid, folder)
        except OSError:
            folder.rmdir()
            raise
        return child


def move_process(pid: int, folder: Path) -> None:
    (folder / "cgroup.procs").write_text(str(pid))


def members(folder: Path) -> list[int]:
    """Raises OSError, which `is_gone` tells apart. A process that we cannot see is listed as 0."""
    # Read at each tick for each frozen process, and a Path and a text layer cost more than that.
    with open(f"{folder}/cgroup.procs", "rb", buffering=0) as file:  # noqa: PTH123
        return [pid for pid in map(int, file.readall().split()) if pid]


def is_gone(error: OSError) -> bool:
    """Whether an error from a cgroup's files means that there is no such cgroup."""
    return error.errno in _NO_SUCH_CGROUP


def is_populated(folder: Path) -> bool:
    """False only if it is known to be empty or gone."""
    try:
        return "populated 1" in (folder / "cgroup.events").read_text()
    except OSError as error:
        return not is_gone(error)


def remove_empty(folder: Path) -> None:
    """Remove a cgroup of ours with the pause cgroups in it. The kernel refuses if one is in use."""
    cells: list[Path] = []
    with suppress(OSError):
        cells += folder.glob(f"{PAUSE_PREFIX}*")
    for path in (*cells, folder):
        with suppress(OSError):
            path.rmdir()
