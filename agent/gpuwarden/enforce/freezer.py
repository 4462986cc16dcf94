"""Child cgroups that each hold one process, for the pacer to freeze."""

from contextlib import suppress
from pathlib import Path

from gpuwarden import cgroupfs
from gpuwarden.cgroupfs import CgroupMounts
from gpuwarden.procfs import Process


class Freezer:
    def __init__(self, mounts: CgroupMounts) -> None:
        self._mounts = mounts
        self._cells: dict[Process, Path | None] = {}

    def cell_for(self, process: Process) -> Path | None:
        """None where there is no v2 freezer or we may not use it."""
        cell = self._cells.get(process)
        if process not in self._cells or (cell and not self._tidy(cell, keep=process.pid)):
            self.release(process)
            self._cells[process] = cell = self._enclose(process)
        return cell

    def release(self, process: Process) -> None:
        if cell := self._cells.pop(process, None):
            with suppress(OSError):
                (cell / "cgroup.freeze").write_text("0")
            self._tidy(cell, keep=None)
            cgroupfs.remove_empty(cell)

    def _enclose(self, process: Process) -> Path | None:
        if not process.is_alive():
            return None
        try:
            name = f"{cgroupfs.PAUSE_PREFIX}{process.pid}"
            return self._mounts.folder(self._mounts.move_to_child(process.pid, name))
        except OSError:
            return None

    def _tidy(self, cell: Path, keep: int | None) -> bool:
        """Let out children that were born inside, and say whether `keep` is still there."""
        try:
            inside = cgroupfs.members(cell)
        except OSError:
            return False
        for pid in inside:
            if pid != keep:
                with suppress(OSError):
                    cgroupfs.move_process(pid, cell.parent)
        return keep in inside
