"""Reads what a tenant's shims have counted. The tenant can write anything there, at any time."""

from gpuwarden.enforce import contract
from gpuwarden.model.sample import MOST_BYTES, ProcessSlot
from gpuwarden.model.swap import Obstacle, Part

_OBSTACLES = (None, *Obstacle)


def _sane(size: int) -> int:
    return min(max(size, 0), MOST_BYTES)


class CountersPage:
    def __init__(self, page: contract.Counters) -> None:
        self._gpus, self._slots = page.gpus, page.slots

    def unfenced(self, gpu: int) -> int:
        """How many launches the driver has given no fence."""
        count: int = self._gpus[gpu].unfenced
        return count

    def refusals(self, gpu: int) -> tuple[int, int]:
        """How many allocations have been refused, and the size of the last."""
        counters = self._gpus[gpu]
        return min(counters.refusals, MOST_BYTES), min(counters.refused_bytes, MOST_BYTES)

    def managed_refusals(self, gpu: int) -> int:
        count: int = self._gpus[gpu].managed_refusals
        return count

    def budget_refusals(self, gpu: int) -> tuple[int, int]:
        """How many of the refusals were for its owner's memory, and for their cards."""
        counters = self._gpus[gpu]
        return min(counters.budget_refusals, MOST_BYTES), min(counters.card_refusals, MOST_BYTES)

    def failures(self, gpu: int) -> int:
        """How many allocations the driver itself has had no room for."""
        count: int = self._gpus[gpu].failures
        return count

    def process_slot(self, gpu: int, number: int) -> ProcessSlot:
        slot = self._slots[gpu][number]
        # Each word is read once, and in this order, which the shim's order of writing relies on.
        raised, lowered = slot.raised, slot.lowered
        sizes = slot.pending, slot.settled, slot.shrinkable, slot.managed
        if min(sizes) < 0 or max(sizes) > MOST_BYTES:
            pending, settled, shrinkable, managed = (min(max(s, 0), MOST_BYTES) for s in sizes)
            sizes = pending, settled, shrinkable, managed
        return ProcessSlot(raised, lowered, *sizes, slot.contexts > 0)

    def swapped(self, gpu: int, number: int) -> tuple[int, bool] | None:
        """What a process has swapped out, and whether memory is moving. None until it posts."""
        slot = self._slots[gpu][number]
        swap = slot.swap
        return (_sane(swap.swapped), bool(swap.leaving or swap.returning)) if slot.raised else None

    def waits(self, gpu: int, number: int) -> bool:
        slot = self._slots[gpu][number]
        return bool(slot.wanted or slot.swap.waking)

    def is_blank(self, gpu: int, number: int) -> bool:
        """As most are, since a process has a slot on every card."""
        slot = self._slots[gpu][number]
        return not (slot.raised or slot.wanted or slot.settled or slot.swap.swapped)

    def part(self, gpu: int, number: int, overhead: int, reading: int, shown: int) -> Part:
        """`reading` is the one that the overhead is from."""
        slot = self._slots[gpu][number]
        swap = slot.swap
        # Bytes pass from each of these to the next, so in this order none is missed.
        wanted, swapped, returning = _sane(slot.wanted), _sane(swap.swapped), _sane(swap.returning)
        pending, settled = _sane(slot.pending), _sane(slot.settled)
        guess = _sane(slot.guess) if reading < slot.guess_until else 0
        return Part(
            claimed=pending + settled + guess + overhead,
            shown=shown,
            movable=min(_sane(swap.movable), settled),
            arriving=pending,
            swapped=max(swapped - returning, 0),
            leaving=_sane(swap.leaving),
            host=_sane(swap.host),
            wanted=wanted,
            waking=bool(swap.waking),
            obstacle=_OBSTACLES[min(swap.obstacle, contract.DRIVER_FAILED)],
        )

    def activity(self, gpu: int, number: int) -> tuple[int, int, int]:
        """A process's `uses`, `wakes` and `wake_ns`."""
        swap = self._slots[gpu][number].swap
        return swap.uses, swap.wakes, swap.wake_ns

    def calls(self, number: int) -> int:
        """Changes at each launch or copy of a process's, on any GPU. Zero if none was counted."""
        count: int = self._slots[0][number].calls
        return count

    def mover(self, gpu: int, number: int) -> tuple[bool, bool]:
        """Whether a process shows that it can swap, and whether it has stopped its work."""
        swap = self._slots[gpu][number].swap
        return bool(swap.uses or swap.movable or swap.swapped), bool(swap.stopped)

    def clear_slot(self, gpu: int, number: int) -> None:
        self._slots[gpu][number] = contract.ProcessSlot()
