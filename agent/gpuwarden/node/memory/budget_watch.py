"""Follows each person's memory on one GPU against their budget, as a tenant's against its cap."""

import math
from collections.abc import Callable, Collection

from gpuwarden.control.cards_held import Stay
from gpuwarden.control.memory import (
    LANDING_SECONDS,
    LONGEST_GAP,
    MISSED_SECONDS,
    Overrun,
    Sizes,
    Watch,
)
from gpuwarden.host.procfs import Process
from gpuwarden.model.record import replace
from gpuwarden.node.budgets import MemoryBudget
from gpuwarden.node.holders import Holder, Holders, sizes_of
from gpuwarden.node.services import Services
from gpuwarden.text import mebibytes


class BudgetWatch:
    def __init__(
        self, services: Services, index: int, uuid: str, only_reports: Callable[[str], bool]
    ) -> None:
        self._services, self._index, self._uuid = services, index, uuid
        self._only_reports = only_reports
        self._watches: dict[str, Watch] = {}  # by person, as are the next four
        self._people: dict[str, Holders] = {}  # at the last reading
        self._changed_at: dict[str, float] = {}
        self._reported: set[str] = set()
        self._reported_further: set[str] = set()
        self._terms: dict[str, object] = {}  # by tenant, all that a verdict depends on
        self._revision: int | None = None
        self._person_of: dict[Process, str | None] = {}
        self._read_at = -math.inf

    def expect_change(self, tenant_id: str, now: float) -> None:
        """Its owner's shims may not have known the budget until now."""
        if budget := self._services.budgets.by_tenant.get(tenant_id):
            self._changed_at[budget.owner.key] = now

    def observe(
        self,
        holders: Holders,
        card_bytes: int | None,
        now: float,
        dead: Collection[int],
        excused: Callable[[Holder, int, int | None], bool],
    ) -> set[str]:
        """Returns the tenants whose owners are not known to fit.

        `excused` is given a process, and its owner's total and budget.
        """
        budgets = self._services.budgets
        self._follow_terms(now)
        self._people, doubtful = budgets.by_person(holders), set[str]()
        stays = self._missed_stays(now)
        for person, tenants in self._people.items():
            budget, held = budgets.by_tenant[next(iter(tenants))], _all(tenants)
            cap, total = budget.cap(card_bytes), sum(holder.charged or 0 for holder in held)
            if any(self._person_of.get(holder.process, person) != person for holder in held):
                self._changed_at[person] = now
            unseen = {holder.process.pid for holder in held if excused(holder, total, cap)}
            fits = self._follow_memory(person, budget, cap, now, unseen, dead)
            is_new = now < self._changed_at.get(person, -math.inf) + LONGEST_GAP
            excuse = bool(unseen) or is_new or now - self._read_at > LONGEST_GAP
            processes = [holder.process for holder in held]
            stays[person] = Stay.advance(stays.get(person), now, processes, excuse=excuse)
            is_further = self._is_further(budget, stays[person])
            if not fits or is_further:
                doubtful |= tenants.keys()
            if is_further and now > stays[person].since + LANDING_SECONDS:
                self._report_further(budget, tenants)
        for person in self._watches.keys() - self._people.keys():
            watch = self._watches[person]
            cap = None if watch.cap == math.inf else int(watch.cap)
            self._watches[person] = watch = watch.advance(now, cap, {}, 0, dead=dead)
            if not watch.baseline:
                del self._watches[person]
        budgets.stays[self._index], self._read_at = stays, now
        self._person_of = {h.process: None for held in holders.values() for h in held}
        self._person_of |= {h.process: p for p, each in self._people.items() for h in _all(each)}
        self._changed_at = {
            p: at for p, at in self._changed_at.items() if now < at + LANDING_SECONDS
        }
        self._reported = {p for p in self._reported if p in self._watches and self._watches[p].peak}
        self._reported_further &= stays.keys()
        return doubtful

    def overrun(self, tenant_id: str, held: list[Holder], first: Collection[int]) -> Overrun | None:
        """Only if the process to blame is in `held`, some or all of that tenant's holders."""
        budget = self._services.budgets.by_tenant.get(tenant_id)
        if budget is None or tenant_id not in self._people.get(budget.owner.key, ()):
            return None
        if budget.is_provisional:  # A tenant's own `on_overrun` would outrank the budget's.
            return None
        held = [holder for holder in held if not holder.untouchable]
        told = [h.process.pid for h in held if h.process in self._services.ending]
        return self._of_cards(budget, tenant_id, held, told) or self._of_memory(
            budget, tenant_id, held, first or told
        )

    def is_to_blame(self, tenant_id: str, holder: Holder) -> bool:
        if (budget := self._services.budgets.by_tenant.get(tenant_id)) is None:
            return False
        watch = self._watches.get(budget.owner.key)
        has_grown = watch is not None and watch.growth(holder.process.pid, holder.charged or 0) > 0
        return has_grown or self._is_further(budget, self._stay(budget))

    def draining_from(self, person: str) -> int | None:
        return self._watches[person].peak or None if person in self._watches else None

    def _follow_terms(self, now: float) -> None:
        registry, budgets = self._services.registry, self._services.budgets.by_tenant
        if registry.revision == self._revision:
            return
        before, self._revision = self._terms, registry.revision
        self._terms = dict.fromkeys(registry.tenants)
        for name, budget in budgets.items():
            self._terms[name] = terms = (budget, self._only_reports(name))
            if before.get(name, terms) != terms:
                self.expect_change(name, now)

    def _missed_stays(self, now: float) -> dict[str, Stay[Process]]:
        """The last reading's, and those that NVML may only have missed since."""
        return {
            person: stay
            for person, stay in self._services.budgets.stays.get(self._index, {}).items()
            if person in self._people
            or (now < stay.seen_at + MISSED_SECONDS and any(p.is_alive() for p in stay.arrivals))
        }

    def _follow_memory(
        self,
        person: str,
        budget: MemoryBudget,
        cap: int | None,
        now: float,
        excused: set[int],
        dead: Collection[int],
    ) -> bool:
        """Returns whether they are known to fit."""
        tenants, changed_at = self._people[person], self._changed_at.get(person, -math.inf)
        watch = self._watches.setdefault(person, Watch(cap or math.inf, self._read_at))
        if (sizes := sizes_of(_all(tenants))) is None:
            return cap is None
        if changed_at > -math.inf:
            watch = watch.landing(math.inf, changed_at)
        fits = cap is None or sum(sizes.values()) <= cap
        if cap and (bare := self._grew_within(watch, tenants, sizes, cap)):
            # A shim may have let a sibling take the same room before this reading showed it gone.
            watch = watch.landing(cap + sum(sizes[pid] for pid in bare), now)
            excused = excused | bare
        self._watches[person] = watch = watch.advance(
            now,
            cap,
            sizes,
            self._services.allowance,
            changed_at=changed_at,
            shimmed=() if fits else self._shimmed(tenants),
            excused=() if fits else excused,
            dead=dead,
        )
        if not fits and watch.peak and person not in self._reported:
            self._reported.add(person)
            self._report_drain(budget, watch)
        return fits

    def _grew_within(self, watch: Watch, tenants: Holders, sizes: Sizes, cap: int) -> set[int]:
        """Processes with no shim whose growth fits the budget, but for that of those with one."""
        growth = {pid: more for pid, size in sizes.items() if (more := watch.growth(pid, size)) > 0}
        shimmed = self._shimmed(
            {name: [h for h in held if h.process.pid in growth] for name, held in tenants.items()}
        )
        without = sum(sizes.values()) - sum(growth[pid] for pid in shimmed)
        return growth.keys() - shimmed if without <= cap else set()

    def _of_memory(
        self, budget: MemoryBudget, tenant_id: str, held: list[Holder], first: Collection[int]
    ) -> Overrun | None:
        services, watch = self._services, self._watches[budget.owner.key]
        # Memory that is on its way back is not counted, or a sibling would die for it.
        leaving = services.ending | services.in_transit
        tenants = {
            name: held if name == tenant_id else [h for h in each if h.process not in leaving]
            for name, each in self._people[budget.owner.key].items()
        }
        sizes = sizes_of(_all(tenants))
        if sizes is None or watch.seen_at < self._read_at or sum(sizes.values()) <= watch.cap:
            return None
        shimmed = self._shimmed(tenants)
        # Their growth will not be undone, and is held against no sibling.
        immune = {
            holder.process.pid
            for name, each in tenants.items()
            for holder in each
            if holder.other_shim or holder.under_mps or self._only_reports(name)
        }
        found = watch.overrun_beside(
            immune - shimmed, sizes, services.allowance, shimmed, (), first
        )
        if found is None or all(holder.process.pid != found.pid for holder in held):
            return None
        words = (
            f"{budget.owner.name}'s tenants hold {mebibytes(found.total)} on GPU {self._index}, "
            f"over their budget of {mebibytes(found.cap)}"
        )
        return replace(found, budget=words)

    def _of_cards(
        self, budget: MemoryBudget, tenant_id: str, held: list[Holder], told: Collection[int]
    ) -> Overrun | None:
        """A shim admits a process on what it can know, which may be less than is known now.

        So one with a shim goes only if that shows nothing here, and must have known to refuse.
        """
        stay = self._stay(budget)
        if stay is None or not self._is_further(budget, stay):
            return None
        shimmed, sizes = self._shimmed({tenant_id: held}), sizes_of(held)
        bare = [holder.process for holder in held if holder.process.pid not in shimmed]
        if not bare and self._is_further(budget, stay, beyond_doubt=True):
            server = self._services.shim_server
            bare = [h.process for h in held if not server.is_on(h.process, tenant_id, self._index)]
        if sizes is None or not bare:
            return None
        last = max(bare, key=lambda p: (p.pid in told, stay.arrivals.get(p, math.inf), p.pid))
        words = f"GPU {self._index} is beyond {budget.cards_in_words()}"
        return Overrun(0, sum(sizes.values()), last.pid, sizes[last.pid], 0, budget=words)

    def _stay(self, budget: MemoryBudget) -> Stay[Process] | None:
        return self._services.budgets.stays.get(self._index, {}).get(budget.owner.key)

    def _is_further(
        self, budget: MemoryBudget, stay: Stay[Process] | None, *, beyond_doubt: bool = False
    ) -> bool:
        if budget.max_gpus is None or stay is None:
            return False
        others = (
            other
            for index, stays in self._services.budgets.stays.items()
            if index != self._index and (other := stays.get(budget.owner.key))
            if any(p not in self._services.ending and p.is_alive() for p in other.arrivals)
            if not beyond_doubt or other.was_plain_before(stay)
        )
        return stay.is_further(others, budget.max_gpus)

    def _shimmed(self, tenants: Holders) -> set[int]:
        """A dry run gives shims no budget, and reports what it would have stopped."""
        return {
            holder.process.pid
            for name, held in tenants.items()
            for holder in held
            if not self._services.dry_run
            and self._services.shim_server.has_shim(holder.process, name)
        }

    def _report_further(self, budget: MemoryBudget, tenants: Holders) -> None:
        """Once a stay. A forged slot looks like an honest one after a race, so none is ended."""
        services, person = self._services, budget.owner.key
        if person in self._reported_further or budget.is_provisional:
            return
        for name, held in tenants.items():
            shimmed = self._shimmed({name: held})
            for process in (holder.process for holder in held if holder.process.pid in shimmed):
                if services.shim_server.is_on(process, name, self._index):
                    self._reported_further.add(person)
                    services.events.record(
                        "memory_warning",
                        f"did not end {process.name} (pid {process.pid}), since its shim may have "
                        f"admitted it: GPU {self._index} is beyond {budget.cards_in_words()}",
                        services.registry.tenants[name],
                        gpu=self._uuid,
                        pid=process.pid,
                        program=process.name,
                    )
                    return

    def _report_drain(self, budget: MemoryBudget, watch: Watch) -> None:
        self._services.events.record(
            "memory_draining",
            f"{budget.owner.name}'s tenants hold {mebibytes(watch.peak)} on GPU {self._index}, "
            f"over their budget of {mebibytes(int(watch.cap))}, but were not seen to grow past it; "
            "shims refuse them more, and only growing past "
            f"{mebibytes(watch.peak + self._services.allowance)} is an overrun",
            owner=budget.owner,
            gpu=self._uuid,
            limit_bytes=int(watch.cap),
        )


def _all(tenants: Holders) -> list[Holder]:
    return [holder for held in tenants.values() for holder in held]
