"""The lists under /proc/PID, whose entries may go while they are being read."""

import os
from contextlib import suppress
from pathlib import Path

from gpuwarden.host.procfs import Process, find_process

_GONE = (FileNotFoundError, ProcessLookupError)


def _entries(pid: int, folder: str) -> list[Path]:
    with suppress(*_GONE):
        return list(Path(f"/proc/{pid}/{folder}").iterdir())
    return []


def children_of(pid: int) -> list[Process]:
    """The living ones, of all its threads."""
    found: set[str] = set()
    # The first thread last, since it inherits the children of one that ends.
    for task in sorted(_entries(pid, "task"), key=lambda task: task.name == str(pid)):
        with suppress(*_GONE):
            found.update((task / "children").read_text().split())
    return [child for child in map(find_process, sorted(map(int, found))) if child]


def open_files(pid: int) -> list[tuple[str, os.stat_result]]:
    """What each descriptor's link says, and the file behind it."""
    found = []
    for link in _entries(pid, "fd"):
        with suppress(*_GONE):
            found.append((str(link.readlink()), link.stat()))
    return found
