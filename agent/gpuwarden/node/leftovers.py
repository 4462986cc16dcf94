"""Finds forked workers that keep a dead parent's GPU memory.

The driver frees a process's memory when the last copy of its device files is closed, and a fork
copies them. NVML then lists the dead pid, or nobody, and never the workers.
"""

import asyncio
import math
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpuwarden.gpu.nvml import Reading
from gpuwarden.host.procfs import Process, ancestry, find_process, read_proc_file
from gpuwarden.node.holders import Holders

# An ordinary exit has given its memory back by then.
FREED_WITHIN = 1.0
SEARCH_INTERVAL = 5.0
_START_OF_STACK = 25  # among the fields of `stat` that follow the name


@dataclass(frozen=True)
class Leftover:
    parent: Process
    memory: int | None  # what it last held
    workers: tuple[Process, ...]


@dataclass
class _Parent:
    stack: int
    memory: int | None = None
    died_at: float = math.inf
    workers: tuple[Process, ...] = ()


def _stack_of(pid: int) -> int:
    """A fork keeps this address, and each exec draws another. Zero if it is unknown."""
    with suppress(OSError):
        if stat := read_proc_file(pid, "stat"):
            return int(stat.rpartition(") ")[2].split()[_START_OF_STACK])
    return 0


def _is_kept(reading: Reading, holders: Holders, pid: int, memory: int | None) -> bool:
    if reading.processes is None or pid in reading.processes:
        return True
    known = sum(holder.memory or 0 for held in holders.values() for holder in held)
    return bool(memory and (reading.memory_used or 0) - known >= memory / 2)


class Leftovers:
    def __init__(self, device_file_prefix: str) -> None:
        self._device_file_prefix = device_file_prefix
        self._parents: dict[tuple[int, Process], _Parent] = {}  # by GPU and process
        self._searched_at = -math.inf

    async def review(self, cards: Sequence[tuple[Reading, Holders]]) -> list[list[Leftover]]:
        """By GPU. /proc is searched only when memory has outlived its process."""
        now = time.monotonic()
        listed = {
            (gpu, holder.process): holder.memory
            for gpu, (_, holders) in enumerate(cards)
            for held in holders.values()
            for holder in held
        }
        for key, memory in listed.items():
            if key not in self._parents:
                self._parents[key] = _Parent(_stack_of(key[1].pid))
            self._parents[key].memory = memory
        unsought = {}
        for key in self._parents.keys() - listed.keys():
            (gpu, process), parent = key, self._parents[key]
            if not _is_kept(*cards[gpu], process.pid, parent.memory):
                del self._parents[key]
            elif not process.is_alive():
                parent.died_at = min(parent.died_at, now)
                parent.workers = tuple(filter(Process.is_alive, parent.workers))
                if not parent.workers and now >= parent.died_at + FREED_WITHIN:
                    unsought[key] = parent
        if unsought and now >= self._searched_at + SEARCH_INTERVAL:
            self._searched_at = now
            await self._seek(unsought, {process for _, process in listed})
        found: list[list[Leftover]] = [[] for _ in cards]
        for (gpu, process), parent in self._parents.items():
            if parent.workers:
                found[gpu].append(Leftover(process, parent.memory, parent.workers))
        return found

    async def _seek(
        self, parents: Mapping[tuple[int, Process], _Parent], listed: Collection[Process]
    ) -> None:
        stacks = {parent.stack for parent in parents.values()} - {0}
        forks = await asyncio.to_thread(self._forks, stacks, listed)
        for key, parent in parents.items():
            kin = forks.get(parent.stack, ())
            parent.workers = tuple(fork for fork in kin if fork.start_ticks >= key[1].start_ticks)
            if not parent.workers:
                del self._parents[key]

    def _forks(
        self, stacks: Collection[int], listed: Collection[Process]
    ) -> dict[int, list[Process]]:
        """By stack. The workers of a live sibling keep only that sibling's memory."""
        forks: dict[int, list[Process]] = {}
        with suppress(OSError):
            for pid in sorted(int(path.name) for path in Path("/proc").glob("[0-9]*")):
                if (
                    (stack := _stack_of(pid)) in stacks
                    and (process := find_process(pid))
                    and process.has_open(self._device_file_prefix)
                    and not any(each in listed for each in ancestry(process))
                ):
                    forks.setdefault(stack, []).append(process)
        return forks
