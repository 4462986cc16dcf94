"""The one place that kills: ends processes whose tenant is over its memory cap, or is idle."""

import math
import signal
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress

from gpuwarden.control.memory import Overrun
from gpuwarden.host.procfs import Process
from gpuwarden.model.event import EventKind
from gpuwarden.node.holders import Holder, Holders
from gpuwarden.node.memory.victims import Victim, look_up
from gpuwarden.node.memory.watch import MemoryWatch
from gpuwarden.node.other_shims import OtherShim
from gpuwarden.node.services import Services
from gpuwarden.node.totals import CardTotals
from gpuwarden.text import mebibytes

KILLED = math.inf
# A reading older than this, as after the agent itself was stopped, is not acted on.
FRESH_FOR = 0.7
MPS_CLIENT = "since ending an MPS client can hang or corrupt the others"
OTHER_SHIM = "since its shim is from another release and cannot be told the cap"
UNKNOWN_SHIM = "since it cannot be checked for a shim from another release"


class MemoryGuard:
    def __init__(self, services: Services, index: int, uuid: str, totals: CardTotals) -> None:
        self._services, self._index, self._uuid = services, index, uuid
        self._told: dict[Process, float] = {}  # when each got SIGTERM, or KILLED
        self._warned: set[str] = set()
        self._warned_of_spared: set[str] = set()
        self._totals = totals
        self.watch = MemoryWatch(services, index, uuid)
        self.all_fit = False  # at the last check

    async def check(
        self,
        holders: Holders,
        taken_at: float,
        card_bytes: int | None,
        read_again: Callable[[], Awaitable[tuple[Holders | None, float]]],
    ) -> None:
        """Acts only on what a second, fresh reading confirms."""
        doubtful = self.watch.observe(holders, card_bytes, taken_at)
        self.all_fit = not doubtful
        self._forget_settled(holders)
        suspects = {
            name: overrun
            for name in doubtful
            if (overrun := self._judge(name, holders.get(name, [])))
        }
        if not suspects:
            return
        # Before the second reading, so that nothing can change between that and the signal.
        victims = {o.pid: await look_up(o.pid) for o in suspects.values()}
        try:
            fresh, taken_at = await read_again()
            if fresh is None:
                return
            self.watch.observe(fresh, card_bytes, taken_at)
            for name in suspects:
                overrun = self._judge(name, fresh.get(name, []))
                if overrun and overrun.pid in victims and time.monotonic() < taken_at + FRESH_FOR:
                    holder = next(h for h in fresh[name] if h.process.pid == overrun.pid)
                    self._act(name, holder, overrun, victims[overrun.pid])
        finally:
            for victim in victims.values():
                victim.close()

    def _forget_settled(self, holders: Holders) -> None:
        """A process in its grace period is spared once its tenant no longer faces a kill."""
        if not (self._told or self._warned or self._warned_of_spared):
            return
        over, listed, endangered = set(), set(), set()
        for tenant, held in holders.items():
            listed |= {holder.process for holder in held}
            if self.watch.overrun(tenant, held):
                over.add(tenant)
                if not self.watch.only_reports(tenant):
                    endangered |= {h.process for h in held if self.watch.is_to_blame(tenant, h)}
        self._warned &= over
        self._warned_of_spared &= over
        for process, told_at in list(self._told.items()):
            if process not in (listed if told_at == KILLED else endangered):
                del self._told[process]
                self._services.ending.discard(process)

    def _judge(self, tenant_id: str, held: list[Holder]) -> Overrun | None:
        if not held or (tenant_id in self._warned and self.watch.only_reports(tenant_id)):
            return None
        # Memory that is on its way back is not counted, or a second process would die for it.
        # Nor is memory that is being restored.
        limits, now = self._services.registry.limits(tenant_id, self._uuid), time.monotonic()
        grace = limits.grace_seconds if limits.on_overrun == "term" else 0.0
        left_out = (self._services.ending - self._told.keys()) | self._services.in_transit
        staying = [
            holder
            for holder in held
            if holder.process not in left_out
            and self._told.get(holder.process, -math.inf) + grace <= now
        ]
        overdue = [holder.process.pid for holder in staying if holder.process in self._told]
        overrun = self.watch.overrun(tenant_id, staying, first=overdue)
        if overrun is None:
            return None
        named = next(holder for holder in held if holder.process.pid == overrun.pid)
        return (
            None if tenant_id in self._warned_of_spared and _why_spared(named, overrun) else overrun
        )

    def _act(self, tenant_id: str, holder: Holder, overrun: Overrun, victim: Victim) -> None:
        services, process, why_spared = self._services, holder.process, _why_spared(holder, overrun)
        if why_spared and holder.other_shim is OtherShim.PENDING:
            return  # The next reading will tell.
        limits = services.registry.limits(tenant_id, self._uuid)
        who = f"{process.name} (pid {process.pid} of {victim.user}, {_size_in_words(overrun)})"
        is_first_signal = False
        kind: EventKind
        if self.watch.only_reports(tenant_id):
            self._warned.add(tenant_id)
            kind = "memory_warning"
            deed = f"warning about {who}"
            if services.dry_run and services.shim_server.has_shim(process, tenant_id):
                deed = f"dry run: would have refused memory to {who}"
            elif limits.on_overrun != "warn" and why_spared:
                deed = f"dry run: would not end {who}, {why_spared}"
            elif limits.on_overrun != "warn":
                deed = f"dry run: would end {who}"
        elif why_spared:
            self._warned_of_spared.add(tenant_id)
            kind, deed = "memory_warning", f"did not end {who}, {why_spared}"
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
            is_first_signal = kind != "memory_warning" and process not in self._told
            self._totals.of(services.registry.tenants[tenant_id]).kills += is_first_signal
            self._told[process] = told_at
            services.ending.add(process)
        message = f"{deed}: " + (
            overrun.budget
            or f"the tenant holds {mebibytes(overrun.total)} on GPU {self._index}, "
            f"over its cap of {mebibytes(overrun.cap)}"
        )
        if overrun.peak:
            message += f" and well past the {mebibytes(overrun.peak)} that it was draining from"
        services.events.record(
            kind,
            message,
            services.registry.tenants[tenant_id],
            gpu=self._uuid,
            pid=process.pid,
            user=victim.user,
            program=process.name,
            terminal_told=is_first_signal and victim.tell(message),
            process_bytes=overrun.size,
            tenant_bytes=overrun.total,
            limit_bytes=overrun.cap or None,
        )


def why_never_ended(services: Services, tenant_id: str, held: Collection[Holder]) -> str | None:
    """For idleness, which ends all of a tenant's processes on the cards, or none."""
    if services.registry.is_protected(services.registry.tenants[tenant_id]):
        return "since it is the root cgroup or holds the agent"
    if any(holder.under_mps for holder in held):
        return MPS_CLIENT
    if any(holder.untouchable for holder in held):
        return "since it has a system process"
    if services.losses.of_limits_at > -math.inf:
        return "since stored limits were lost, and one may have exempted it"
    return None


def end_idle(
    services: Services, tenant_id: str, held: Collection[Holder], taken_at: float, number: int
) -> list[Process]:
    """`held` is from a second reading of all its cards. Returns those that were signalled."""
    is_stale = time.monotonic() >= taken_at + FRESH_FOR
    if services.dry_run or is_stale or why_never_ended(services, tenant_id, held):
        return []
    signalled = []
    for process in dict.fromkeys(holder.process for holder in held):
        with suppress(ProcessLookupError, PermissionError):
            process.send_signal(number)
            signalled.append(process)
    return signalled


def _why_spared(holder: Holder, overrun: Overrun) -> str | None:
    if holder.under_mps:
        return MPS_CLIENT
    if holder.other_shim is None or overrun.before is None:  # The second is `--force`.
        return None
    return OTHER_SHIM if holder.other_shim in (OtherShim.OLDER, OtherShim.NEWER) else UNKNOWN_SHIM


def _size_in_words(overrun: Overrun) -> str:
    if overrun.before is None:
        return mebibytes(overrun.size)
    return f"grown from {mebibytes(overrun.before)} to {mebibytes(overrun.size)}"
