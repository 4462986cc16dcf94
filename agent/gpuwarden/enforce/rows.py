"""Writes the scheduler's table, and reads back what it has counted."""

import itertools
import os
from collections.abc import Hashable

from gpuwarden.enforce import table
from gpuwarden.enforce.contract import NANOSECONDS
from gpuwarden.enforce.pages import shared_memory
from gpuwarden.model.record import record
from gpuwarden.model.sample import Counters


@record
class GroupTerms:
    """On which all of one person's rows in a domain compete, as one."""

    id: int  # not zero
    reservation: float
    limit: float
    weight: float
    priority: int
    quantum: float


@record
class Terms:
    """On which one gate, or one tenant's paused processes, compete. Times are seconds."""

    domain: int | None  # None to compete with nobody
    reservation: float
    limit: float
    weight: float
    priority: int
    quantum: float
    scales: tuple[float, float] = (1.0, 1.0)
    gain: float = 1.0
    rest: float = 0.0
    group: GroupTerms | None = None


def _write_group(into: table.GroupTerms, group: GroupTerms | None) -> None:
    """The scheduler may be reading, so it must never find an id beside terms that are zero."""
    if group:
        into.reservation, into.limit, into.weight = group.reservation, group.limit, group.weight
        into.priority, into.quantum_ns = group.priority, round(group.quantum * NANOSECONDS)
    into.id = group.id if group else 0


class Rows:
    def __init__(self, burst: float) -> None:
        self.descriptor, memory = shared_memory("gpuwarden-rows", table.Table)
        self.has_changed = False
        self._table = table.Table.from_buffer(memory)
        self._burst_ns = round(burst * NANOSECONDS)
        self._rows: dict[Hashable, tuple[table.Row, Terms]] = {}
        self._free: list[table.Row] = []
        self._serials = itertools.count(1)

    def put(self, key: Hashable, tenant: int, gpu: int, terms: Terms) -> int:
        """Returns the row's serial, or zero if the table is full."""
        row, before = self._rows.get(key) or (self._free_row(), None)
        if row is None:
            return 0
        serial: int = row.serial or next(self._serials)
        if terms != before:
            row.tenant, row.gpu = tenant, gpu
            row.domain = 1 << 63 | serial if terms.domain is None else terms.domain
            row.reservation, row.limit, row.weight = terms.reservation, terms.limit, terms.weight
            row.priority, row.quantum_ns = terms.priority, round(terms.quantum * NANOSECONDS)
            row.dense_scale, row.sparse_scale = terms.scales
            row.burst_ns, row.gain, row.rest = self._burst_ns, terms.gain, terms.rest
            _write_group(row.group, terms.group)
            row.serial = serial
            self._rows[key], self.has_changed = (row, terms), True
        return serial

    def remove(self, key: Hashable) -> None:
        if entry := self._rows.pop(key, None):
            entry[0].serial = 0
            self._free.append(entry[0])
            self.has_changed = True

    def counters(self, key: Hashable, unfenced: int) -> tuple[Counters, bool]:
        """And whether a batch is stuck on the card."""
        row, _ = self._rows.get(key, (None, None))
        if row is None or row.counted_for != row.serial:
            return Counters(unfenced=unfenced), False
        totals = row.totals
        times = totals.dense, totals.sparse, totals.held, totals.yielded, totals.open
        seconds = [time / NANOSECONDS for time in times]
        return Counters(*[*seconds, unfenced, totals.running / NANOSECONDS]), bool(row.is_stuck)

    def close(self) -> None:
        os.close(self.descriptor)

    def _free_row(self) -> table.Row | None:
        if not self._free and (used := self._table.rows_used) < table.MOST_ROWS:
            self._free.append(self._table.rows[used])
            self._table.rows_used = used + 1
        return self._free.pop() if self._free else None
