"""Keeps the shims' counters for one GPU in step with NVML, and reports what they refuse."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from gpuwarden.control.overhead import reconcile
from gpuwarden.enforce.pages import Pages
from gpuwarden.enforce.shim_server import Requests
from gpuwarden.enforce.slot_table import SlotTable
from gpuwarden.host.procfs import Process
from gpuwarden.host.rates import Bucket
from gpuwarden.model.limits import EffectiveLimits
from gpuwarden.model.record import record
from gpuwarden.model.sample import ProcessSlot
from gpuwarden.node.holders import Holder, Holders
from gpuwarden.node.memory.ledger_keeper import (
    GATHERING_SECONDS,
    REFUSAL_EVENT_INTERVAL,
    LedgerKeeper,
    refusals_in_words,
)
from gpuwarden.node.privacy import mention
from gpuwarden.node.services import Services
from gpuwarden.node.totals import CardTotals
from gpuwarden.text import mebibytes

EARLY_READINGS_A_SECOND = 50
MANAGED_REMEDY = "the operator can grant managed memory beyond it with extra_managed_memory"


@record
class Before:
    """One tenant's slots, just before NVML is read."""

    slot_table: SlotTable[Pages]
    reading: int
    slots: dict[Process, tuple[int, ProcessSlot]]
    vacated: list[int]


@dataclass
class _Reported:
    counted: int = 0
    refusals: int = 0
    managed_refusals: int = 0
    at: float = -math.inf
    failures: int = 0
    failures_at: float = -math.inf


class MemoryAccounts:
    def __init__(self, services: Services, index: int, totals: CardTotals) -> None:
        self._services, self._index, self._totals = services, index, totals
        self._requests = services.shim_server.requests[index] = Requests()
        self._early_readings = Bucket(EARLY_READINGS_A_SECOND, burst=EARLY_READINGS_A_SECOND)
        self._ledgers = LedgerKeeper(services, index)
        self._present: set[str] = set()
        self._reported: dict[str, _Reported] = {}
        self._has_listed = False  # Where NVML lists nobody, it shows nothing by leaving one out.
        self.off_card: set[Process] = set()  # by a checkpoint, at the last reading

    async def wanted_before(self, due: float) -> bool:
        """Waits until then, unless a shim asks for an early reading and one can be spared."""
        try:
            async with asyncio.timeout(max(due - time.monotonic(), 0)):
                await asyncio.sleep(self._early_readings.delay(time.monotonic()))
                await self._requests.arrived.wait()
        except TimeoutError:
            return False
        self._early_readings.spend(time.monotonic())
        return time.monotonic() < due

    def ask_for_reading(self) -> None:
        self._requests.arrived.set()

    def begin(self) -> dict[str, Before]:
        slot_tables = self._services.shim_server.slot_tables
        tenants = self._present | self._requests.tenants | self._ledgers.begin()
        tenants &= slot_tables.keys()
        self._requests.tenants.clear()
        self._requests.arrived.clear()
        return {tenant_id: self._before(slot_tables[tenant_id]) for tenant_id in tenants}

    def finish(
        self, begun: dict[str, Before], holders: Holders, uuid: str, hand_out: Callable[[], None]
    ) -> None:
        """`hand_out` writes room, which a shim takes as fresh once the reading has ended."""
        slot_tables = self._services.shim_server.slot_tables
        self._present, self.off_card = set(holders), set()
        self._has_listed |= bool(holders)
        begun = {name: b for name, b in begun.items() if slot_tables.get(name) is b.slot_table}
        for tenant_id, before in begun.items():
            self._reconcile(before, holders.get(tenant_id, []))
        waiting = self._ledgers.finish(holders)
        hand_out()
        for tenant_id, before in begun.items():
            held = holders.get(tenant_id, [])
            if tenant_id not in waiting and not self._still_gathering(tenant_id, before, held):
                before.slot_table.pages.limits.end_reading(self._index, before.reading)
            self._report_refusals(tenant_id, before.slot_table, uuid)
            self._ledgers.report_refusals(tenant_id, holders, uuid)
            self._report_failures(tenant_id, before.slot_table, holders, uuid)
            # It may come to be refused, or leave a slot to clear, with no context on the card.
            if before.slots:
                self._present.add(tenant_id)
        for tenant_id in self._reported.keys() - slot_tables.keys():
            del self._reported[tenant_id]

    def managed(self, tenant_id: str, process: Process) -> int | None:
        """Its shim's word, since NVML does not show managed memory."""
        slot_table = self._services.shim_server.slot_tables.get(tenant_id)
        if slot_table is None or process not in slot_table.assigned:
            return None
        number = slot_table.assigned[process]
        return slot_table.pages.counters.process_slot(self._index, number).managed

    def memory_of(self, tenant_id: str, held: list[Holder], limits: EffectiveLimits) -> int | None:
        """What counts against the cap under those limits. Unknown if any process's is."""
        managed = (self.managed(tenant_id, holder.process) for holder in held)
        return limits.charged((holder.charged for holder in held), managed)

    def refusals(self, tenant_id: str) -> int:
        slot_table = self._services.shim_server.slot_tables.get(tenant_id)
        return slot_table.pages.counters.refusals(self._index)[0] if slot_table else 0

    def _before(self, slot_table: SlotTable[Pages]) -> Before:
        reading = slot_table.pages.limits.begin_reading(self._index)
        slots = {
            process: (number, slot_table.pages.counters.process_slot(self._index, number))
            for process, number in slot_table.assigned.items()
        }
        return Before(slot_table, reading, slots, slot_table.to_clear(self._index))

    def _reconcile(self, before: Before, held: list[Holder]) -> None:
        slot_table, pages, gpu = before.slot_table, before.slot_table.pages, self._index
        shown = {holder.process: holder.memory for holder in held if not holder.untouchable}
        listed = {holder.process for holder in held}
        is_whole = self._has_listed and not self._services.process_table.is_blind
        for process, (number, slot) in before.slots.items():
            if slot_table.assigned.get(process) != number:
                continue
            after = pages.counters.process_slot(gpu, number)
            # NVML also leaves out a process with no context, whose pools and handles remain.
            is_off = is_whole and process not in listed and slot.has_context and after.has_context
            pages.limits.set_off_card(gpu, number, is_off=is_off)
            if is_off:
                self.off_card.add(process)
                continue  # Its overhead will come back with it.
            size, known = shown.pop(process, 0), pages.limits.overhead(gpu, number)
            if size is not None:
                overhead = reconcile(known, size, slot, after)
                reading = before.reading if overhead.exact else None
                pages.limits.set_overhead(gpu, number, overhead.bytes, reading)
        pages.limits.set_unslotted(gpu, sum(size or 0 for size in shown.values()))
        for number in before.vacated:
            slot_table.clear(gpu, number)

    def _still_gathering(self, tenant_id: str, before: Before, held: list[Holder]) -> bool:
        """Shims wait for their first reading, so none allocates while others use old counters."""
        if time.monotonic() > before.slot_table.opened_at + GATHERING_SECONDS:
            return False
        posted = {process for process, (_, slot) in before.slots.items() if slot.raised}
        late = (holder.process for holder in held if holder.process not in posted)
        return any(self._services.shim_server.may_have_shim(each, tenant_id) for each in late)

    def _report_failures(
        self, tenant_id: str, slot_table: SlotTable[Pages], holders: Holders, uuid: str
    ) -> None:
        if not (count := slot_table.pages.counters.failures(self._index)):
            return
        reported, now = self._reported.setdefault(tenant_id, _Reported()), time.monotonic()
        if count <= reported.failures or now - reported.failures_at < REFUSAL_EVENT_INTERVAL:
            return
        new, reported.failures, reported.failures_at = count - reported.failures, count, now
        tenants = self._services.registry.tenants
        sizes = {name: sum(h.memory or 0 for h in held) for name, held in holders.items()}
        what = "an allocation" if new == 1 else f"{new} allocations"
        message = f"{what} failed because GPU {self._index} itself had no room"
        if largest := max(sizes, key=sizes.__getitem__, default=None):
            holder = mention(tenants[largest], self._services.registry)
            message += f"; {holder} holds the most, {mebibytes(sizes[largest])}"
        self._services.events.record("memory_full", message, tenants[tenant_id], gpu=uuid)

    def _report_refusals(self, tenant_id: str, slot_table: SlotTable[Pages], uuid: str) -> None:
        count, size = slot_table.pages.counters.refusals(self._index)
        if not count:
            return
        reported, now = self._reported.setdefault(tenant_id, _Reported()), time.monotonic()
        tenant = self._services.registry.tenants[tenant_id]
        if count > reported.counted:
            self._totals.of(tenant).refusals += count - reported.counted
            reported.counted = count
        count -= sum(slot_table.pages.counters.budget_refusals(self._index))
        if count > reported.refusals and now - reported.at >= REFUSAL_EVENT_INTERVAL:
            new, reported.refusals, reported.at = count - reported.refusals, count, now
            message = f"{refusals_in_words(new, size, self._index)}: no room under its cap"
            managed = slot_table.pages.counters.managed_refusals(self._index)
            if managed > reported.managed_refusals:
                reported.managed_refusals = managed
                message += f"; {MANAGED_REMEDY}"
            self._services.events.record("memory_refused", message, tenant, gpu=uuid)
