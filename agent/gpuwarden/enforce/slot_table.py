"""Which of a tenant's processes has which slot in its counters, or a person's in theirs."""

import time
from typing import Generic, Protocol, TypeVar

from gpuwarden.enforce.contract import PROCESS_SLOTS
from gpuwarden.host.procfs import Process

# Of vacated slots, at each arrival: enough to keep up, and no tenant can make it costly.
CHECKS_AN_ARRIVAL = 2


class Slotted(Protocol):
    def open_slot(self, number: int, process: Process, /) -> None: ...

    def leave_slot(self, process: Process, /) -> None: ...

    def clear_slot(self, gpu: int, number: int, /) -> None: ...


P = TypeVar("P", bound=Slotted)


class SlotTable(Generic[P]):
    def __init__(self, pages: P) -> None:
        self.pages = pages
        self.opened_at = time.monotonic()
        self.assigned: dict[Process, int] = {}
        # Kept for its process while that lives, as it may still write there. Oldest first.
        self._vacated: dict[Process, int] = {}
        self._cleared_on: dict[int, set[int]] = {}  # by vacated slot, the GPUs

    def assign(self, process: Process) -> int:
        """Raises ConnectionRefusedError when every slot is in use."""
        number = self._vacated.pop(process, None)
        if number is None:
            number = self._free_slot()
        self._cleared_on.pop(number, None)
        self.pages.open_slot(number, process)
        self.assigned[process] = number
        return number

    def vacate(self, process: Process) -> None:
        """Its memory stays charged until a reading shows what is left of it."""
        number = self._vacated[process] = self.assigned.pop(process)
        self._cleared_on[number] = set()
        self.pages.leave_slot(process)

    def to_clear(self, gpu: int) -> list[int]:
        """The vacated slots that still show figures for that GPU."""
        return [number for number, cleared in self._cleared_on.items() if gpu not in cleared]

    def clear(self, gpu: int, number: int) -> None:
        if number in self._cleared_on:
            self.pages.clear_slot(gpu, number)
            self._cleared_on[number].add(gpu)

    def _free_slot(self) -> int:
        for process in list(self._vacated)[:CHECKS_AN_ARRIVAL]:
            number = self._vacated.pop(process)
            if not process.is_alive():
                return number
            self._vacated[process] = number
        if (in_use := len(self.assigned) + len(self._vacated)) < PROCESS_SLOTS:
            return in_use
        if self._vacated:
            return self._vacated.pop(next(iter(self._vacated)))
        raise ConnectionRefusedError("its tenant or its owner has too many")
