"""Reads back, from running processes, the limits that an earlier agent gave their shims."""

import re
from collections.abc import Iterator
from contextlib import suppress
from ctypes import sizeof
from dataclasses import dataclass
from pathlib import Path
from uuid import UUID

from gpuwarden.enforce.contract import LIMITS_NAME, WHOLE, GpuLimits, Limits
from gpuwarden.host.procfs import Process, find_process
from gpuwarden.model.sample import MOST_BYTES

_MAPPING = re.compile(rf"^(\w+)-.* /memfd:{LIMITS_NAME} ".encode(), re.MULTILINE)


@dataclass(frozen=True)
class HeldLimits:
    """What a shim keeps to on one GPU while no agent answers."""

    cap: int | None
    rate: float | None
    is_share: bool  # as against a ceiling


def held_limits() -> dict[Process, dict[str, HeldLimits]]:
    """By GPU UUID. It can block, and a tenant can forge what it finds."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            process = find_process(int(folder.name))
            starts = sorted(int(at, 16) for at in _MAPPING.findall((folder / "maps").read_bytes()))
            if process and starts:
                # A shim leaves its old pages mapped. Later mappings tend to lie lower.
                newest = max(_pages(folder, starts), key=lambda page: page.made_at)
                found[process] = {
                    f"GPU-{UUID(bytes=bytes(gpu.uuid))}": _held(gpu) for gpu in newest.gpus
                }
    return found


def _pages(folder: Path, starts: list[int]) -> Iterator[Limits]:
    """Without the overheads, which are most of a page."""
    with (folder / "mem").open("rb", buffering=0) as memory:
        for start in starts:
            memory.seek(start)
            head = memory.read(Limits.overhead.offset)
            yield Limits.from_buffer_copy(head.ljust(sizeof(Limits), b"\0"))


def _held(gpu: GpuLimits) -> HeldLimits:
    cap = min(gpu.memory_cap, MOST_BYTES) if gpu.memory_cap > 0 else None
    rate = min(gpu.share or gpu.ceiling, WHOLE) / WHOLE if gpu.fenced else 0
    return HeldLimits(cap, rate or None, is_share=bool(gpu.share))
