"""Which of a tenant's processes has which seat in its ledger."""

import time

from gpuwarden.enforce.pages import SEATS, Pages
from gpuwarden.procfs import Process

# Of vacated seats, at each arrival: enough to keep up, and no tenant can make it costly.
CHECKS_AN_ARRIVAL = 2


class Seating:
    def __init__(self, pages: Pages) -> None:
        self.pages = pages
        self.opened_at = time.monotonic()
        self.seated: dict[Process, int] = {}
        # Kept for its process while that lives, as it may still write there. Oldest first.
        self._vacated: dict[Process, int] = {}
        self._cleared_on: dict[int, set[int]] = {}  # by vacated seat, the GPUs

    def seat(self, process: Process) -> int:
        """Raises ConnectionRefusedError when every seat is in use."""
        number = self._vacated.pop(process, None)
        if number is None:
            number = self._free_seat()
        self._cleared_on.pop(number, None)
        self.pages.open_seat(number)
        self.seated[process] = number
        return number

    def vacate(self, process: Process) -> None:
        """Its memory stays charged until a reading shows what is left of it."""
        number = self._vacated[process] = self.seated.pop(process)
        self._cleared_on[number] = set()

    def to_clear(self, slot: int) -> list[int]:
        """The vacated seats that still show figures for that GPU."""
        return [number for number, cleared in self._cleared_on.items() if slot not in cleared]

    def clear(self, slot: int, number: int) -> None:
        if number in self._cleared_on:
            self.pages.clear_seat(slot, number)
            self._cleared_on[number].add(slot)

    def _free_seat(self) -> int:
        for process in list(self._vacated)[:CHECKS_AN_ARRIVAL]:
            number = self._vacated.pop(process)
            if not process.is_alive():
                return number
            self._vacated[process] = number
        if (in_use := len(self.seated) + len(self._vacated)) < SEATS:
            return in_use
        if self._vacated:
            return self._vacated.pop(next(iter(self._vacated)))
        raise ConnectionRefusedError("its tenant has too many")
