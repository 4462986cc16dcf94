"""Keeps a recent figure for each pool that host pages come from."""

import math
from pathlib import Path

from gpuwarden.host import memory
from gpuwarden.host.cgroupfs import CgroupMounts
from gpuwarden.host.procfs import Process
from gpuwarden.model.swap import HOST

FRESH_FOR = 0.5
UNREADABLE = "a cgroup that cannot be read"


class Pools:
    def __init__(self, mounts: CgroupMounts) -> None:
        self._mounts = mounts
        self._read_at = -math.inf
        self._of: dict[Process, tuple[str, ...]] = {}
        self._rooms: dict[Path, int | None] = {}
        self.free: dict[str, int] = {}

    def refresh(self, now: float, *, force: bool) -> None:
        if force or now - self._read_at > FRESH_FOR:
            self._read_at, self._of, self._rooms = now, {}, {}
            self.free = {HOST: 0, UNREADABLE: 0}
            try:
                self.free[HOST] = memory.host_room()
            except OSError:
                self._read_at = -math.inf

    def of(self, process: Process) -> tuple[str, ...]:
        if process not in self._of:
            try:
                folders = memory.cgroup_folders(process.pid, self._mounts)
                self._of[process] = tuple(filter(None, map(self._pool, folders)))
            except OSError:
                self._of[process] = (UNREADABLE,)
        return self._of[process]

    def _pool(self, folder: Path) -> str | None:
        if folder not in self._rooms:
            self._rooms[folder] = memory.cgroup_room(folder)
        if (room := self._rooms[folder]) is None:
            return None
        self.free[name := f"the cgroup {folder}"] = room
        return name
