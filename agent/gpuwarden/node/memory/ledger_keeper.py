"""Keeps each person's ledger for one GPU in step with NVML, and reports what budgets refuse."""

import math
import time
from dataclasses import dataclass

from gpuwarden.enforce.ledger import Ledger
from gpuwarden.enforce.slot_table import SlotTable
from gpuwarden.host.procfs import Process
from gpuwarden.model.record import record
from gpuwarden.node.holders import Holders
from gpuwarden.node.services import Services
from gpuwarden.text import mebibytes

# After a restart, shims call within 0.2 s of each other, and wait 0.6 s for a reading.
GATHERING_SECONDS = 0.35
REFUSAL_EVENT_INTERVAL = 10.0


@record
class _Before:
    """One person's ledger, just before NVML is read."""

    table: SlotTable[Ledger]
    posted: set[Process]
    vacated: list[int]


@dataclass
class _Reported:
    count: int = 0
    at: float = -math.inf


class LedgerKeeper:
    def __init__(self, services: Services, index: int) -> None:
        self._services, self._index = services, index
        self._begun: dict[str, _Before] = {}
        self._reported: dict[str, tuple[_Reported, _Reported]] = {}  # for memory, and for cards

    def begin(self) -> set[str]:
        """Returns the tenants that have posted on this card, since their siblings count them."""
        server, gpu = self._services.shim_server, self._index
        self._begun = {
            person: _Before(
                table,
                {p for p, number in table.assigned.items() if table.pages.is_posted(gpu, number)},
                table.to_clear(gpu),
            )
            for person, table in server.ledgers.by_person.items()
        }
        return {
            name
            for name, person in server.ledgers.person_of.items()
            if person in self._begun
            and not self._begun[person].posted.isdisjoint(server.slot_tables[name].assigned)
        }

    def finish(self, holders: Holders) -> set[str]:
        """Once tenants' overheads are known. Returns those that must wait for a later reading."""
        server, gpu = self._services.shim_server, self._index
        people, is_read = self._services.budgets.by_person(holders), set()
        begun = {p: b for p, b in self._begun.items() if server.ledgers.by_person.get(p) is b.table}
        for name, person in server.ledgers.person_of.items():
            if person in begun:
                self._correct(name, begun[person])
        for person, before in begun.items():
            table = before.table
            unposted = [
                (name, holder)
                for name, held in people.get(person, {}).items()
                for holder in held
                if holder.process not in before.posted or holder.process not in table.assigned
            ]
            # One whose size is unknown still shows that the person is on this card.
            table.pages.set_unposted(gpu, sum(holder.charged or 1 for _, holder in unposted))
            for number in before.vacated:
                table.clear(gpu, number)
            # Shims wait for the first reading, so none allocates while others use an old ledger.
            is_young = time.monotonic() < table.opened_at + GATHERING_SECONDS
            if not (is_young and any(server.may_have_shim(h.process, n) for n, h in unposted)):
                table.pages.end_reading(gpu)
                is_read.add(person)
        for name in self._reported.keys() - server.slot_tables.keys():
            del self._reported[name]
        ledgers = server.ledgers
        unread = ledgers.by_person.keys() - is_read
        return {name for name, person in ledgers.person_of.items() if person in unread}

    def report_refusals(self, tenant_id: str, holders: Holders, uuid: str) -> None:
        services, gpu = self._services, self._index
        if (budget := services.budgets.by_tenant.get(tenant_id)) is None:
            return
        pages, now = services.shim_server.slot_tables[tenant_id].pages, time.monotonic()
        of_memory, of_cards = self._reported.setdefault(tenant_id, (_Reported(), _Reported()))
        counts = pages.counters.budget_refusals(gpu)
        for reported, count in zip((of_memory, of_cards), counts, strict=True):
            if count <= reported.count or now < reported.at + REFUSAL_EVENT_INTERVAL:
                continue
            new, reported.count, reported.at = count - reported.count, count, now
            cap, why = None, f"that card would be beyond {budget.cards_in_words()}"
            if reported is of_memory:
                cap = pages.limits.budget(gpu)
                tenants = services.budgets.by_person(holders).get(budget.owner.key, {})
                total = sum(holder.charged or 0 for held in tenants.values() for holder in held)
                why = (
                    f"no room under {budget.owner.name}'s budget of {mebibytes(cap)}, "
                    f"of which their tenants hold {mebibytes(total)}"
                )
            message = f"{refusals_in_words(new, pages.counters.refusals(gpu)[1], gpu)}: {why}"
            tenant = services.registry.tenants[tenant_id]
            services.events.record("budget_refused", message, tenant, gpu=uuid, limit_bytes=cap)

    def _correct(self, tenant_id: str, before: _Before) -> None:
        """The tenant's grant of managed memory is divided between its processes."""
        own, gpu = self._services.shim_server.slot_tables[tenant_id], self._index
        grant = own.pages.limits.extra_managed(gpu)
        for process, slot in own.assigned.items():
            if process in before.posted and process in before.table.assigned:
                granted = grant and min(own.pages.counters.process_slot(gpu, slot).managed, grant)
                grant -= granted
                overhead = own.pages.limits.overhead_in_full(gpu, slot)
                before.table.pages.correct(gpu, before.table.assigned[process], overhead, granted)


def refusals_in_words(count: int, last_size: int, gpu: int) -> str:
    what = "an allocation of" if count == 1 else f"{count} allocations, the last of"
    return f"refused {what} {mebibytes(last_size)} on GPU {gpu}"
