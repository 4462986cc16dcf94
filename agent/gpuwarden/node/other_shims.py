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
from gpuwarden.host.worker import Worker

# A look takes milliseconds, unless the process's files are on a server that hangs.
PATIENCE = 1.0
RETRY_SECONDS = 2.0
# Far more than a shim has, and they bound what a tenant can make the agent read.
MOST_MAPPINGS, MOST_BYTES = 16, 1 << 20

_LIMITS = re.compile(rb" /memfd:gpuwarden-limits(?:-(\d{1,4}))? \(deleted\)$")
_LIBRARY = re.compile(rb"(\w+)-(\w+) r-(.)p .*/libgpuwarden-shim\.so(?: \(deleted\))?$")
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
    parts = [found for line in lines if (found := _LIBRARY.match(line))][:MOST_MAPPINGS]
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
        self._looks: set[asyncio.Task[None]] = set()
        self._turn = asyncio.Lock()

    def of(self, process: Process) -> OtherShim | None:
        if process not in self._found:
            if len(self._found) > 2 * self._living:
                self._found = {p: found for p, found in self._found.items() if p.is_alive()}
                self._living = len(self._found)
            self._found[process] = OtherShim.PENDING
            look = asyncio.create_task(self._look_until_known(process))
            self._looks.add(look)
            look.add_done_callback(self._looks.discard)
        return self._found[process]

    async def _look_until_known(self, process: Process) -> None:
        while process.is_alive():
            try:
                self._found[process] = await self._look(process)
            except (OSError, RuntimeError):  # The second if there is no thread to be had.
                self._found[process] = OtherShim.UNREADABLE
                await asyncio.sleep(RETRY_SECONDS)
            else:
                return

    async def _look(self, process: Process) -> OtherShim | None:
        """In a thread of its own, so that one which hangs does not hold up the others for long."""
        async with self._turn:
            worker = Worker("other-shims")
            answer = worker.submit(lambda: _other_shim(process.pid))
            worker.stop()
            await asyncio.wait([answer], timeout=PATIENCE)
        if not answer.done():
            self._found[process] = OtherShim.UNREADABLE
        return await answer
