"""Writes a tenant's limits where its shims read them."""

import time
from functools import reduce
from operator import or_
from uuid import UUID

from gpuwarden.enforce import contract
from gpuwarden.enforce.contract import NANOSECONDS, WHOLE
from gpuwarden.model.entitlement import Entitlement, Priority
from gpuwarden.model.sample import MOST_BYTES


class LimitsPage:
    def __init__(self, page: contract.Limits, burst: float) -> None:
        page.made_at = time.monotonic_ns()
        page.burst_ns = round(burst * NANOSECONDS)
        self._page, self._gpus, self._overheads = page, page.gpus, page.overhead
        self.published: dict[int, int] = {}  # by GPU, which of the HAS_ flags apply
        self._has_had_a_class = self._has_had_swap = False

    def publish(
        self,
        gpu: int,
        uuid: str,
        fenced: Entitlement | None,
        cap: int | None,
        extra_managed: int,
        *,
        cap_unknown: bool = False,
        sliced: bool = False,
        swap: bool = False,
        budget: int | None = None,
        max_gpus: int | None = None,
    ) -> None:
        """`fenced` is None if the tenant's launches on that GPU need no fences.

        With `sliced`, NVML is to show the tenant only its own part.
        """
        limits, entitlement = self._gpus[gpu], fenced or Entitlement()
        limits.priority = entitlement.priority.rank
        limits.share = round(entitlement.guarantee * WHOLE)
        limits.ceiling = round((entitlement.ceiling or 0) * WHOLE)
        limits.fenced = fenced is not None
        limits.extra_managed = min(extra_managed, MOST_BYTES)
        limits.memory_cap = 0 if cap is None else min(max(cap, 1), MOST_BYTES)
        limits.cap_unknown = cap_unknown
        limits.budget = 0 if budget is None else min(max(budget, 1), MOST_BYTES)
        self._page.gpus_refused = 0 if max_gpus is None else min(max_gpus, contract.MAX_GPUS) + 1
        # Only the gate can put its streams back.
        self._has_had_a_class |= entitlement.priority is not Priority.NORMAL
        has_gate = fenced is not None or self._has_had_a_class
        has_cap = cap is not None or budget is not None
        limited = contract.HAS_GATE * has_gate | contract.HAS_CAP * has_cap
        limits.sliced, limits.swap = sliced, swap
        self._has_had_swap |= swap  # What was made to be swapped must still be looked after.
        limited |= contract.HAS_SWAP * self._has_had_swap
        if gpu not in self.published:
            limits.uuid[:] = UUID(uuid.removeprefix("GPU-")).bytes
        if self.published.get(gpu) != limited:
            self.published[gpu] = limited
            self._page.limited = reduce(or_, self.published.values())

    def set_measured(self, gpu: int, usage: float | None, sparse_scale: float) -> None:
        """What moves from one reading to the next."""
        limits = self._gpus[gpu]
        limits.usage = contract.UNKNOWN_USAGE if usage is None else round(min(usage, 1) * WHOLE)
        limits.sparse_scale = round(sparse_scale * WHOLE)

    def budget(self, gpu: int) -> int:
        size: int = self._gpus[gpu].budget
        return size

    def extra_managed(self, gpu: int) -> int:
        size: int = self._gpus[gpu].extra_managed
        return size

    def has_room(self, gpu: int) -> bool:
        return bool(self._gpus[gpu].room)

    def set_room(self, gpu: int, room: int, attainable: int) -> bool:
        """Returns whether the room rose."""
        limits = self._gpus[gpu]
        before: int = limits.room
        if room:  # A shim that finds room set must find `attainable` set too.
            limits.attainable = attainable
        limits.room = room
        limits.attainable = attainable
        return room > before

    def set_order(self, gpu: int, number: int, least: int, most: int, keep: int) -> bool:
        """Returns whether a shim has anything new to act on."""
        order = self._page.orders[gpu][number]
        is_new: bool = (order.least, order.most) != (least, most) or keep < order.keep
        if not least:
            order.least = 0
        order.keep, order.most, order.least = keep, most, least
        return is_new

    def clear_order(self, gpu: int, number: int) -> None:
        self.set_order(gpu, number, 0, 0, 0)

    def set_suspended(self, *, is_suspended: bool) -> bool:
        """Returns whether that is a change."""
        was, self._page.suspended = bool(self._page.suspended), is_suspended
        return was != is_suspended

    def set_phase(self, gpu: int, phase: float) -> None:
        """Where in each round the tenant's turn begins while there is no scheduler."""
        self._gpus[gpu].phase = round(phase * WHOLE)

    def count_slot(self, number: int) -> None:
        self._page.slots_used = max(self._page.slots_used, number + 1)

    def overhead(self, gpu: int, number: int) -> int:
        size: int = self._overheads[gpu][number].bytes
        return size

    def overhead_in_full(self, gpu: int, number: int) -> tuple[int, int, bool]:
        """With the reading that it is from, and whether the process is off the card."""
        overhead = self._overheads[gpu][number]
        return overhead.bytes, overhead.reading, bool(overhead.off_card)

    def set_overhead(self, gpu: int, number: int, size: int, reading: int | None) -> None:
        """`reading` is given if it found the process still, which ends the shim's own guesses."""
        overhead = self._overheads[gpu][number]
        overhead.bytes = min(size, MOST_BYTES)
        if reading is not None:
            overhead.reading = reading

    def set_off_card(self, gpu: int, number: int, *, is_off: bool) -> None:
        self._overheads[gpu][number].off_card = is_off

    def set_unslotted(self, gpu: int, size: int) -> None:
        self._gpus[gpu].unslotted = min(size, MOST_BYTES)

    def begin_reading(self, gpu: int) -> int:
        limits = self._gpus[gpu]
        reading: int = limits.readings_begun + 1
        limits.readings_begun = reading
        return reading

    def end_reading(self, gpu: int, reading: int) -> None:
        self._gpus[gpu].readings_done = reading
