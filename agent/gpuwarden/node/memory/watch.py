"""Follows each tenant's memory on one GPU, to tell growth that the agent saw from any other."""

import math
import os
import time
from collections.abc import Collection

from gpuwarden.control.memory import LONGEST_GAP, Overrun, Sizes, Watch, eviction
from gpuwarden.enforce.shim_server import LIMITS_PATIENCE
from gpuwarden.host.procfs import Process
from gpuwarden.node.holders import Holder, Holders, sizes_of
from gpuwarden.node.instances import whole_for
from gpuwarden.node.memory.budget_watch import BudgetWatch
from gpuwarden.node.services import Services
from gpuwarden.text import MIB, mebibytes

# A process from before the watch may carry a shim that has yet to call, and knows no cap. Shims
# call five times a second while they run, but a new agent is not quick to answer at first.
FIRST_CALLS_WITHIN = 1.0
NEXT_CALL_WITHIN = 0.3
BLIND_AFTER = 2.0
# Nothing can refuse a restore from a checkpoint, though others may have taken the room. It is
# excused for this long, unless the tenant then holds more than so many times its cap.
RESTORE_SECONDS, RESTORE_CAPS = 60.0, 2
# Many programs open every card that they see. A process that holds no more may be a bare context.
BARE_CONTEXT = 2048 * MIB


class MemoryWatch:
    def __init__(self, services: Services, index: int, uuid: str) -> None:
        self._services, self._index, self._uuid = services, index, uuid
        self._watches: dict[str, Watch] = {}
        self._began = self.read_at = self._regrouped_at = -math.inf
        self._changed_at: dict[str, float] = {}
        self._met_at: dict[str, float] = {}  # containers whose labels were unread
        self._tenant_of: dict[Process, str] = {}  # at the last reading
        self._unlisted: set[Process] = set()  # listed before, and still alive
        self._introduced: set[Process] = set()  # to their caps, since the watch began
        self._restored_by: dict[Process, float] = {}
        self._harmless: set[str] = set()  # at the last reading, an overrun was only reported
        self._evicting: set[str] = set()
        self._reported: set[str] = set()
        self._in_transit: set[Process] = set()  # at the last reading
        self.people = BudgetWatch(services, index, uuid, self.only_reports)

    def expect_change(self, tenant_id: str, old_cap: int | None) -> None:
        """What the next reading shows may have been taken under the old limits."""
        self._changed_at[tenant_id] = time.monotonic()
        watch = Watch(math.inf if old_cap is None else old_cap, self.read_at)
        self._watches.setdefault(tenant_id, watch)

    def expect_new_rules(self) -> None:
        """The same, for the tenants that have not been seen yet."""
        self._regrouped_at = time.monotonic()
        for tenant_id in self._services.registry.tenants:
            self.people.expect_change(tenant_id, self._regrouped_at)

    def expect_restores(self, off_card: Collection[Process], now: float) -> None:
        due = {process: by for process, by in self._restored_by.items() if now < by}
        self._restored_by = due | dict.fromkeys(off_card, now + RESTORE_SECONDS)

    def evict(self, tenant_id: str) -> None:
        """Until the tenant fits its cap, nothing excuses it."""
        self._evicting.add(tenant_id)

    def spare(self, tenant_id: str) -> None:
        self._evicting.discard(tenant_id)

    def draining_from(self, tenant_id: str) -> int | None:
        watch = self._watches.get(tenant_id)
        return watch.peak or None if watch and tenant_id not in self._evicting else None

    def only_reports(self, tenant_id: str) -> bool:
        limits = self._services.registry.limits(tenant_id, self._uuid)
        return self._services.dry_run or limits.on_overrun == "warn"

    def observe(self, holders: Holders, card_bytes: int | None, now: float) -> list[str]:
        """Returns the tenants that are not known to fit, or whose owners are not."""
        if now - self.read_at > LONGEST_GAP:
            self._began, self._introduced = now, set()
        tenants = self._services.registry.tenants
        self._watches = {name: watch for name, watch in self._watches.items() if name in tenants}
        listed = {h.process: name for name, held in holders.items() for h in held}
        # One that is exiting leaves the list a moment before it is dead.
        unlisted = (self._tenant_of.keys() | self._unlisted) - listed.keys()
        self._unlisted = {process for process in unlisted if process.is_alive()}
        dead = {process.pid for process in unlisted - self._unlisted}
        doubtful = [
            name
            for name in holders.keys() | self._watches.keys()
            if not self._follow(name, holders.get(name, []), card_bytes, now, dead)
        ]
        over_budget = self.people.observe(holders, card_bytes, now, dead, self._excused_of_budget)
        self.read_at, self._in_transit = now, set(self._services.in_transit)
        self._tenant_of = listed
        self._introduced &= self._tenant_of.keys()
        self._changed_at = {n: at for n, at in self._changed_at.items() if n in self._watches}
        self._met_at = {name: at for name, at in self._met_at.items() if name in holders}
        self._harmless &= self._watches.keys()
        self._evicting &= holders.keys() & doubtful
        self._reported = {name for name in self._reported if self.draining_from(name)}
        self._report_blindness(holders, doubtful, now)
        return doubtful + sorted(over_budget.difference(doubtful))

    def overrun(
        self, tenant_id: str, held: list[Holder], first: Collection[int] = ()
    ) -> Overrun | None:
        """Among some or all of the last reading's holders. Pids in `first` go before others."""
        overrun = self._over_cap(tenant_id, held, first)
        if overrun or not (overrun := self.people.overrun(tenant_id, held, first)):
            return overrun
        victim = next(h.process for h in held if h.process.pid == overrun.pid)
        may_call = self.read_at < self._began + FIRST_CALLS_WITHIN
        return None if may_call and _started_at(victim) < self._began else overrun

    def _over_cap(
        self, tenant_id: str, held: list[Holder], first: Collection[int]
    ) -> Overrun | None:
        services, watch, sizes = self._services, self._watches.get(tenant_id), sizes_of(held)
        if watch is None or sizes is None or watch.seen_at < self.read_at:
            return None
        if sum(sizes.values()) <= watch.cap:
            return None
        clients = {holder.process.pid for holder in held if holder.under_mps}
        if tenant_id in self._evicting:
            return eviction(int(watch.cap), sizes, clients, first)
        # A dry run gives shims no cap, and reports what the cap would have stopped.
        shimmed = set() if services.dry_run else self._shimmed(tenant_id, held)
        stranded = {h.process.pid for h in held if h.other_shim and not h.untouchable} - shimmed
        overrun = watch.overrun_beside(stranded, sizes, services.allowance, shimmed, clients, first)
        called_by = max(self._began + FIRST_CALLS_WITHIN, watch.over_since + NEXT_CALL_WITHIN)
        if overrun and watch.seen_at < called_by:
            victim = next(h.process for h in held if h.process.pid == overrun.pid)
            return None if _started_at(victim) < self._began else overrun
        return overrun

    def is_to_blame(self, tenant_id: str, holder: Holder) -> bool:
        watch = self._watches.get(tenant_id)
        has_grown = watch is not None and watch.growth(holder.process.pid, holder.charged or 0) > 0
        return (
            has_grown or tenant_id in self._evicting or self.people.is_to_blame(tenant_id, holder)
        )

    def _follow(
        self, name: str, held: list[Holder], card_bytes: int | None, now: float, dead: set[int]
    ) -> bool:
        """Returns whether the tenant is known to fit."""
        services, sizes = self._services, sizes_of(held)
        limits, watch = services.registry.limits(name, self._uuid), self._watches.get(name)
        if limits.memory and limits.memory.is_percent:
            card_bytes = whole_for(held, card_bytes)
        cap = limits.memory_cap(card_bytes)
        container = services.registry.tenants[name].container
        is_astray = container is not None and container.is_astray(self._uuid)
        if watch is None:
            if self._awaits_labels(name, held, now):
                return False
            known = cap is not None and self._regrouped_at < self.read_at
            known &= not (is_astray and name in self._met_at)  # Its grant was unknown till now.
            watch = Watch(cap if cap and known else math.inf, self.read_at)
        self._watches[name] = watch
        if sizes is None:
            return cap is None
        if self.only_reports(name):
            self._harmless.add(name)
        elif name in self._harmless:
            self._harmless.discard(name)
            self._changed_at[name] = now
        if self._introduce(name, held):
            watch = watch.landing(math.inf, now)
            self.people.expect_change(name, now)
        fits = cap is None or sum(sizes.values()) <= cap
        excused = set() if fits else self._excused(name, held) | self._restored(sizes, held, cap)
        if is_astray:
            excused |= {p for p, s in sizes.items() if s <= BARE_CONTEXT and watch.growth(p, s) > 0}
        self._watches[name] = watch = watch.advance(
            now,
            cap,
            sizes,
            services.allowance,
            changed_at=self._changed_at.get(name, -math.inf),
            shimmed=() if fits or services.dry_run else self._shimmed(name, held),
            excused=excused,
            dead=dead,
        )
        if not held and not watch.peak and watch.landing_until < now:
            del self._watches[name]
        elif not fits and name not in self._reported and self.draining_from(name):
            self._report(name, watch)
        return fits

    def _awaits_labels(self, name: str, held: list[Holder], now: float) -> bool:
        """A new container's cap is in force from its start, but takes a moment to be read."""
        container = self._services.registry.tenants[name].container
        return (
            container is not None
            and not container.is_read
            and all(self._began < _started_at(h.process) for h in held)
            and now < self._met_at.setdefault(name, now) + LIMITS_PATIENCE
        )

    def _introduce(self, name: str, held: list[Holder]) -> bool:
        """Whether a shim that ran before the watch began has just been given its cap."""
        called = {
            holder.process
            for holder in held
            if holder.process not in self._introduced
            and self._services.shim_server.is_gated(holder.process, name)
        }
        self._introduced |= called
        return any(_started_at(process) < self._began for process in called)

    def _excused(self, name: str, held: list[Holder]) -> set[int]:
        """Those that came from another tenant, and those whose real cap may have been lost."""
        lost_at = self._services.losses.of_limits_at
        return {
            holder.process.pid
            for holder in held
            if self._tenant_of.get(holder.process, name) != name
            or _started_at(holder.process) < lost_at
        }

    def _excused_of_budget(self, holder: Holder, total: int, cap: int | None) -> bool:
        """Not for a change of its tenant's own limits, which its owner can make at will."""
        process, services = holder.process, self._services
        is_restored = process in self._restored_by and (
            cap is None or total <= RESTORE_CAPS * cap + services.allowance
        )
        is_resumed = process in services.in_transit or process in self._in_transit
        return is_restored or is_resumed or _started_at(process) < services.losses.of_limits_at

    def _restored(self, sizes: Sizes, held: list[Holder], cap: int | None) -> set[int]:
        if sum(sizes.values()) > RESTORE_CAPS * (cap or 0) + self._services.allowance:
            return set()
        return {holder.process.pid for holder in held if holder.process in self._restored_by}

    def _shimmed(self, name: str, held: list[Holder]) -> set[int]:
        return {h.process.pid for h in held if self._services.shim_server.has_shim(h.process, name)}

    def _report_blindness(self, holders: Holders, doubtful: list[str], now: float) -> None:
        subject, watches = f"memory on GPU {self._index}", self._watches
        if any(
            now - watches[name].seen_at > BLIND_AFTER
            and len(self._shimmed(name, holders[name])) < len(holders[name])
            for name in watches.keys() & doubtful
        ):
            problem = "NVML does not report processes' memory, so only shims enforce caps"
            self._services.problems.report(subject, f"GPU {self._index}: {problem}")
        else:
            self._services.problems.clear(subject)

    def _report(self, name: str, watch: Watch) -> None:
        self._reported.add(name)
        fatal = mebibytes(watch.peak + self._services.allowance)
        self._services.events.record(
            "memory_draining",
            f"holds {mebibytes(watch.peak)} on GPU {self._index}, over its cap of "
            f"{mebibytes(int(watch.cap))}, but was not seen to grow past it; shims refuse it "
            f"more, and only growing past {fatal} is an overrun",
            self._services.registry.tenants[name],
            gpu=self._uuid,
            tenant_bytes=watch.peak,
            limit_bytes=int(watch.cap),
        )


def _started_at(process: Process) -> float:
    """By the monotonic clock, which unlike the kernel's count leaves out time spent suspended."""
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - process.start_ticks / os.sysconf("SC_CLK_TCK")
    return time.monotonic() - age
