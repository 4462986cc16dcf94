"""Reading cgroup membership, and making child cgroups in the v2 hierarchy."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from gpuwarden.procfs import read_proc_file

PAUSE_PREFIX = "gpuwarden-pause-"
UNIFIED = ""
# On a v1 or hybrid host, the hierarchies most likely to name a workload.
PREFERRED_HIERARCHIES = (UNIFIED, "name=systemd", "pids", "memory")
_PAUSE_SUFFIX = re.compile(rf"(/{PAUSE_PREFIX}\d+)+$")


def membership(pid: int) -> dict[str, str]:
    """A process's cgroup by hierarchy, best first, as if it had not been moved for pausing."""
    found = {}
    for line in (read_proc_file(pid, "cgroup") or "").splitlines():
        _, _, rest = line.partition(":")
        hierarchy, _, path = rest.partition(":")
        # A path that climbs is outside our cgroup namespace, and means nothing here.
        if path.startswith("/") and not path.startswith("/.."):
            found[hierarchy] = _PAUSE_SUFFIX.sub("", path) or "/"
    return {name: found[name] for name in PREFERRED_HIERARCHIES if name in found}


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
        mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
        unified = next((Path(m[1]) for m in mounts if m[2] == "cgroup2"), None)
        return cls(unified, tuple(Path(m[1]) for m in mounts if m[2] == "cgroup"))

    def inode(self, cgroup: str) -> int | None:
        """Tells a cgroup from a later one at the same path. None if there is no such cgroup."""
        for root in filter(None, (self.unified, *self.legacy)):
            with suppress(OSError):
                return os.stat(f"{root}/{cgroup}").st_ino  # noqa: PTH116 (a Path costs more)
        return None

    def folder(self, cgroup: str) -> Path:
        if self.unified is None:
            raise FileNotFoundError("cgroup v2 is not mounted")
        return self.unified / cgroup.lstrip("/")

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
    """Raises OSError if the cgroup is gone. A process that we cannot see is listed as 0."""
    return [pid for pid in map(int, (folder / "cgroup.procs").read_text().split()) if pid]


def is_populated(folder: Path) -> bool:
    try:
        return "populated 1" in (folder / "cgroup.events").read_text()
    except OSError:
        return False


def remove_empty(folder: Path) -> None:
    """Remove a cgroup of ours with the pause cgroups in it. The kernel refuses if one is in use."""
    for path in (*folder.glob(f"{PAUSE_PREFIX}*"), folder):
        with suppress(OSError):
            path.rmdir()
