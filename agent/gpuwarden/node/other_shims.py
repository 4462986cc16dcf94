"""Recognises a process whose shim was built for another contract, and so cannot reach this agent.

Nothing here speaks such a contract. It needs only the names that every version gives its library,
its socket and its limits.
"""

import asyncio
import re
from enum import Enum, auto
from pathlib import Path

from gpuwarden.enforce.contract import CONTRACT_VERSION
from gpuwarden.host.procfs import Process
from gpuwarden.node.looks import Looks
from gpuwarden.node.shim_loading import MAPPING

RETRY_SECONDS = 2.0
# Far more than a shim has, and they bound what a tenant can make the agent read.
MOST_MAPPINGS, MOST_BYTES = 16, 1 << 20

_LIMITS = re.compile(rb" /memfd:gpuwarden-limits(?:-(\d{1,4}))? \(deleted\)$")
_SOCKET = re.compile(rb"/shim-v(\d{1,4})\.sock\0")


class OtherShim(Enum):
    OLDER = auto()
    NEWER = auto()
    PENDING = auto()  # the process has yet to be looked at
    UNREADABLE = auto()  # it could not be, so it may have one


def contracts_of(pid: int) -> set[int]:
    """The versions of the shims that a process has loaded. It can block, and raise OSError.

    By its memory, since an upgrade replaces the library's file.
    """
    folder = Path(f"/proc/{pid}")
    with (folder / "maps").open("rb") as maps:
        lines = [line for line in maps if b"gpuwarden-" in line]
    # A shim that an agent once answered has kept its limits. The first version's have no number.
    if answered := {int(found[1] or 1) for line in lines if (found := _LIMITS.search(line))}:
        return answered
    parts = [found for line in lines if (found := MAPPING.match(line))][:MOST_MAPPINGS]
    if not any(part[3] == b"x" for part in parts):
        return set()
    versions: set[int] = set()
    with (folder / "mem").open("rb", buffering=0) as memory:
        for part in parts:
            start, end = int(part[1], 16), int(part[2], 16)
            memory.seek(start)
            versions.update(map(int, _SOCKET.findall(memory.read(min(end - start, MOST_BYTES)))))
    return versions


def _other_shim(pid: int) -> OtherShim | None:
    others = contracts_of(pid) - {CONTRACT_VERSION}
    if not others:
        return None
    return OtherShim.OLDER if min(others) < CONTRACT_VERSION else OtherShim.NEWER


class OtherShims:
    """Looks at each process once, off the loop."""

    def __init__(self) -> None:
        self._found: dict[Process, OtherShim | None] = {}
        self._living = 0  # when the dead were last forgotten
        self._tasks: set[asyncio.Task[None]] = set()
        self._looks = Looks("other-shims")

    def of(self, process: Process) -> OtherShim | None:
        if process not in self._found:
            if len(self._found) > 2 * self._living:
                self._found = {p: found for p, found in self._found.items() if p.is_alive()}
                self._living = len(self._found)
            self._found[process] = OtherShim.PENDING
            look = asyncio.create_task(self._look_until_known(process))
            self._tasks.add(look)
            look.add_done_callback(self._tasks.discard)
        return self._found[process]

    async def _look_until_known(self, process: Process) -> None:
        def note_unreadable() -> None:
            self._found[process] = OtherShim.UNREADABLE

        while process.is_alive():
            try:
                found = await self._looks.take(lambda: _other_shim(process.pid), note_unreadable)
            except (OSError, RuntimeError):
                note_unreadable()
                await asyncio.sleep(RETRY_SECONDS)
            else:
                self._found[process] = found
                return
