"""The jobs that wait, and the file that carries them across a restart."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from gpuwarden.errors import StoreError
from gpuwarden.host.procfs import Process, boot_id
from gpuwarden.model.limits import Limits
from gpuwarden.model.owner import Owner
from gpuwarden.model.tenant import Tenant
from gpuwarden.model.validation import StrictModel
from gpuwarden.node.services import Services
from gpuwarden.node.stored.files import read_file, write_file
from gpuwarden.node.stored.losses import original_name

FORMAT_VERSION = 1


def since_boot() -> float:
    """A clock that outlasts the agent, and that nobody can set."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Entry(StrictModel):
    id: str
    pid: int
    start_ticks: int
    owner: Owner
    caller: str
    name: str | None
    command: str
    limits: Limits
    gpus: int
    among: tuple[str, ...] | None  # what its CUDA_VISIBLE_DEVICES named, if that was set
    since: float  # by `since_boot`
    cancelled_by: str | None = None  # It is then kept only so that its process can be told.

    @property
    def process(self) -> Process:
        return Process(self.pid, self.start_ticks)

    @property
    def waited(self) -> float:
        return max(since_boot() - self.since, 0)


class JobView(BaseModel):
    """Of another user's job, the last three are null."""

    id: str
    place: int = Field(description="1 is next")
    owner: Owner
    pid: int
    command: str
    gpus: int
    waited_seconds: float
    name: str | None = None
    limits: str | None = None
    waits_for: str | None = None


class _File(StrictModel):
    version: Annotated[int, Field(ge=1)]
    boot_id: str
    jobs: list[Entry]


def load(path: Path) -> list[Entry]:
    file = read_file(path, _File, FORMAT_VERSION)
    return file.jobs if file and file.boot_id == boot_id() else []


class Entries:
    """A process has at most one. Make one change at a time."""

    def __init__(self, path: Path, services: Services) -> None:
        self._path, self._events = path, services.events
        known = set(services.losses.causes)
        self.all = {entry.process: entry for entry in services.losses.read(path, load) or ()}
        for kept in services.losses.causes.keys() - known:
            problem = (
                f"{original_name(kept)} {services.losses.causes[kept]}, and is kept as {kept}; "
                "waiting jobs queue again, in a new order; run `gpuwarden acknowledge`"
            )
            services.problems.report(str(kept), problem)

    def waiting(self) -> list[Entry]:
        return [entry for entry in self.all.values() if entry.cancelled_by is None]

    async def add(self, entry: Entry) -> None:
        await self._put(entry)
        message = f"{_title(entry)} waits for {entry.gpus} GPU(s); limits: "
        self._events.record(
            "queued",
            message + entry.limits.described(),
            owner=entry.owner,
            caller=entry.caller,
            pid=entry.pid,
        )

    async def cancel(self, entry: Entry, caller: str) -> None:
        await self._put(entry.model_copy(update={"cancelled_by": caller}))
        self._record_exit(entry, "was cancelled", caller)

    async def remove(
        self, entries: Iterable[Entry], why: str, tenant: Tenant | None = None
    ) -> None:
        """One that stays on a full disk does no harm: its process has ended, or is a run."""
        gone = [self.all.pop(entry.process) for entry in entries if entry.process in self.all]
        if gone:
            with suppress(StoreError):
                await self._save(self.all.values())
        for entry in gone:
            if entry.cancelled_by is None:
                self._record_exit(entry, why, entry.caller, tenant)

    def _record_exit(
        self, entry: Entry, why: str, caller: str, tenant: Tenant | None = None
    ) -> None:
        self._events.record(
            "dequeued",
            f"{_title(entry)} {why} after {entry.waited:.0f} s in the queue",
            tenant,
            owner=entry.owner,
            caller=caller,
            pid=entry.pid,
            waited_seconds=round(entry.waited, 3),
        )

    async def _put(self, entry: Entry) -> None:
        """Nothing changes unless it reaches the disk."""
        await self._save((self.all | {entry.process: entry}).values())
        self.all[entry.process] = entry

    async def _save(self, entries: Iterable[Entry]) -> None:
        file = _File(version=FORMAT_VERSION, boot_id=boot_id(), jobs=list(entries))
        await asyncio.to_thread(write_file, self._path, file)


def _title(entry: Entry) -> str:
    return f"{entry.name or entry.command} ({entry.id})"
