"""Whether a tenant is over its memory cap, and which process should go."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Overrun:
    cap: int
    total: int
    pid: int
    size: int


def total_memory(sizes: Collection[int | None]) -> int | None:
    """Unknown if any part is."""
    known = [size for size in sizes if size is not None]
    return sum(known) if len(known) == len(sizes) else None


def find_overrun(cap: int | None, sizes: Mapping[int, int | None]) -> Overrun | None:
    """Choose the smallest process whose end is enough, or failing that the largest."""
    total = total_memory(sizes.values())
    if cap is None or total is None or total <= cap:
        return None
    ranked = sorted((size or 0, -pid) for pid, size in sizes.items())
    size, negated_pid = next((entry for entry in ranked if total - entry[0] <= cap), ranked[-1])
    return Overrun(cap, total, -negated_pid, size)
