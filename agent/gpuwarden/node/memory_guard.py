"""The one place that kills: ends processes whose tenant is over its memory cap on one GPU."""

import math
import signal
import time
from collections.abc import Awaitable, Callable

from gpuwarden.control.memory import Leeway, Overrun, find_overrun, total_memory
from gpuwarden.node.instances import whole_for
from gpuwarden.node.services import Holder, Holders, Services
from gpuwarden.node.tallies import Tallies
from gpuwarden.node.views import EventKind
from gpuwarden.procfs import Process
from gpuwarden.text import mebibytes

KILLED = math.inf
# A process that began while no agent ran needs this long to be known by its shim.
SHIMS_CALL_WITHIN = 1.0
# A shim that gets no answer for a little longer than this goes ahead with no cap.
AWAY_AFTER = 2.5
WHY_SPARED = "since ending an MPS client can hang or corrupt the others"


class MemoryGuard:
    def __init__(
        self, services: Services, index: int, uuid: str, tallies: Tallies, began: float
    ) -> None:
        self._services, self._index, self._uuid = services, index, uuid
        self._told: dict[Process, float] = {}  # when each got SIGTERM, or KILLED
        self._warned: set[str] = set()
        self._warned_of_mps: set[str] = set()
        self._evicting: set[str] = set()
        self._leeways: dict[str, Leeway] = {}
        self._tallies, self._began = tallies, began
        self._checked_at = math.inf
        self.all_fit = False  # at the last check

    def expect_change(self, tenant_id: str, old_cap: int | None) -> None:
        """For a tenant that came since the last reading, and may have filled its old cap."""
        ceiling = math.inf if old_cap is None else old_cap
        self._leeways.setdefault(tenant_id, Leeway(ceiling, ceiling, time.monotonic()))

    def evict(self, tenant_id: str) -> None:
        """Until the tenant fits its cap, treat it as if it had no shims."""
        self._evicting.add(tenant_id)

    def spare(self, tenant_id: str) -> None:
        self._evicting.discard(tenant_id)

    async def check(
        self,
        holders: Holders,
        card_bytes: int | None,
        read_again: Callable[[], Awaitable[Holders | None]],
    ) -> None:
        """Acts only on what a second, fresh reading confirms."""
        doubtful = self._follow_caps(holders, card_bytes)
        self.all_fit = not doubtful
        self._forget_settled(holders, card_bytes)
        if time.monotonic() < self._began + SHIMS_CALL_WITHIN:
            return
        suspects = [
            tenant for tenant in doubtful if self._judge(tenant, holders[tenant], card_bytes)
        ]
        if not suspects:
            return
        fresh = await read_again() or {}
        for tenant in suspects:
            held = fresh.get(tenant, [])
            if held and (overrun := self._judge(tenant, held, card_bytes)):
                self._act(tenant, next(h for h in held if h.process.pid == overrun.pid), overrun)

    def _cap(self, tenant_id: str, held: list[Holder], card_bytes: int | None) -> int | None:
        limits = self._services.registry.limits(tenant_id, self._uuid)
        if limits.memory and limits.memory.is_percent:
            card_bytes = whole_for(held, card_bytes)
        return limits.memory_cap(card_bytes)

    def _follow_caps(self, holders: Holders, card_bytes: int | None) -> list[str]:
        """Returns the tenants that are not known to fit."""
        doubtful = []
        now, tenants = time.monotonic(), self._services.registry.tenants
        if now - self._checked_at > AWAY_AFTER:
            self._began, self._leeways = now, {}
        self._checked_at = now
        self._leeways = {tenant: old for tenant, old in self._leeways.items() if tenant in tenants}
        for tenant, held in holders.items():
            cap, used = self._cap(tenant, held, card_bytes), total_memory(_sizes(held).values())
            leeway = self._leeways.get(tenant) or self._first_leeway(now)
            self._leeways[tenant] = leeway.advance(cap, used, self._services.allowance, now)
            if cap is None or (used is not None and used <= cap):
                self._evicting.discard(tenant)
            else:
                doubtful.append(tenant)
        self._evicting &= holders.keys()
        return doubtful

    def _first_leeway(self, now: float) -> Leeway:
        """What a tenant took while no agent answered, it may keep."""
        unknown = now < self._began + SHIMS_CALL_WITHIN
        return Leeway(cap=0, ceiling=math.inf if unknown else 0, spell_began=now)

    def _overrun(self, tenant_id: str, held: list[Holder], cap: int | None) -> Overrun | None:
        clients = _mps_clients(held)
        overrun = find_overrun(cap, _sizes(held), spared=clients)
        services = self._services
        # A dry run gives shims no cap, and reports what the cap would have stopped.
        if overrun is None or tenant_id in self._evicting or services.dry_run:
            return overrun
        shimmed = {h.process.pid for h in held if services.gates.has_shim(h.process, tenant_id)}
        tolerated = self._leeways[tenant_id].tolerated(services.allowance, time.monotonic())
        return find_overrun(cap, _sizes(held), shimmed, tolerated, clients)

    def _forget_settled(self, holders: Holders, card_bytes: int | None) -> None:
        """A process in its grace period is spared once its tenant no longer faces a kill."""
        if not (self._told or self._warned or self._warned_of_mps):
            return
        over, listed, endangered = set(), set(), set()
        for tenant, held in holders.items():
            processes = {holder.process for holder in held}
            listed |= processes
            if self._overrun(tenant, held, self._cap(tenant, held, card_bytes)):
                over.add(tenant)
                if not self._only_reports(tenant):
                    endangered |= processes
        self._warned &= over
        self._warned_of_mps &= over
        for process, told_at in list(self._told.items()):
            if process not in (listed if told_at == KILLED else endangered):
                del self._told[process]
                self._services.ending.discard(process)

    def _judge(self, tenant_id: str, held: list[Holder], card_bytes: int | None) -> Overrun | None:
        cap, now = self._cap(tenant_id, held, card_bytes), time.monotonic()
        if cap is None or (tenant_id in self._warned and self._only_reports(tenant_id)):
            return None
        # Memory that is on its way back is not counted, or a second process would die for it.
        limits = self._services.registry.limits(tenant_id, self._uuid)
        grace = limits.grace_seconds if limits.on_overrun == "term" else 0.0
        ended_elsewhere = self._services.ending - self._told.keys()
        staying = [
            holder
            for holder in held
            if holder.process not in ended_elsewhere
            and self._told.get(holder.process, -math.inf) + grace <= now
        ]
        overrun = self._overrun(tenant_id, staying, cap)
        overdue = next((h for h in staying if h.process in self._told), None)
        if overrun and overdue:
            return Overrun(cap, overrun.total, overdue.process.pid, overdue.memory or 0)
        if overrun and tenant_id in self._warned_of_mps and overrun.pid in _mps_clients(held):
            return None
        return overrun

    def _only_reports(self, tenant_id: str) -> bool:
        limits = self._services.registry.limits(tenant_id, self._uuid)
        return self._services.dry_run or limits.on_overrun == "warn"

    def _act(self, tenant_id: str, holder: Holder, overrun: Overrun) -> None:
        services, process = self._services, holder.process
        limits = services.registry.limits(tenant_id, self._uuid)
        who = f"{process.name} (pid {process.pid}, {mebibytes(overrun.size)})"
        kind: EventKind
        if self._only_reports(tenant_id):
            self._warned.add(tenant_id)
            kind = "memory_warning"
            deed = "warning"
            if services.dry_run and services.gates.has_shim(process, tenant_id):
                deed = f"dry run: would have refused memory to {who}"
            elif limits.on_overrun != "warn" and holder.under_mps:
                deed = f"dry run: would not end {who}, {WHY_SPARED}"
            elif limits.on_overrun != "warn":
                deed = f"dry run: would end {who}"
        elif holder.under_mps:
            self._warned_of_mps.add(tenant_id)
            kind, deed = "memory_warning", f"did not end {who}, {WHY_SPARED}"
        else:
            if limits.on_overrun == "term" and process not in self._told:
                number, told_at = signal.SIGTERM, time.monotonic()
                kind, deed = "memory_term", f"gave {who} {limits.grace_seconds:g} s to end"
            else:
                number, told_at = signal.SIGKILL, KILLED
                kind, deed = "memory_kill", f"killed {who}"
            try:
                process.send_signal(number)
            except ProcessLookupError:
                return
            except PermissionError:
                kind, deed, told_at = "memory_warning", f"not permitted to end {who}", KILLED
            if kind != "memory_warning" and process not in self._told:
                self._tallies.of(services.registry.tenants[tenant_id]).kills += 1
            self._told[process] = told_at
            services.ending.add(process)
        services.events.record(
            kind,
            f"{deed}: the tenant holds {mebibytes(overrun.total)} on GPU {self._index}, "
            f"over its cap of {mebibytes(overrun.cap)}",
            services.registry.tenants[tenant_id],
            gpu=self._uuid,
            pid=process.pid,
            process_bytes=overrun.size,
            tenant_bytes=overrun.total,
            limit_bytes=overrun.cap,
        )


def _mps_clients(held: list[Holder]) -> set[int]:
    return {holder.process.pid for holder in held if holder.under_mps}


def _sizes(held: list[Holder]) -> dict[int, int | None]:
    """An MPS server's memory serves all its clients, so it counts against nobody."""
    return {holder.process.pid: holder.memory for holder in held if not holder.untouchable}
