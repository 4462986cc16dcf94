"""Reads one GPU through NVML, within a deadline, and finds the tenant of each process on it."""

import time
from collections import Counter
from collections.abc import Callable

from gpuwarden.discovery.process_table import Member
from gpuwarden.gpu.nvml import Device, NvmlError, Reading
from gpuwarden.host.worker import Worker
from gpuwarden.model.gpu import Identity
from gpuwarden.node.holders import Holder, Holders
from gpuwarden.node.memory.guard import FRESH_FOR
from gpuwarden.node.other_shims import OtherShim
from gpuwarden.node.services import Services
from gpuwarden.node.swap.charges import Charges

NVML_DEADLINE = 0.7
# A card is reported as sick or well only after this many ticks, so one slow call makes no event.
TICKS_BEFORE_REPORT = 3
FOREIGN_PIDS = "it lists processes outside the agent's PID namespace, so no limit is enforced on it"


class CardReader:
    def __init__(self, services: Services, index: int) -> None:
        self._services, self._index = services, index
        self._device, self._worker = Device(index), Worker(f"nvml-{index}")
        self.identity: Identity | None = None
        self.memory_total: int | None = None
        self.newest: Holders = {}  # from the last list of processes that could be read
        self.anomalies: Counter[str] = Counter()
        self._reported_problems: list[str] = []
        self._ticks_unreported = 0
        self._charges = Charges()

    async def read_all(self) -> Reading:
        reading = await self._read(self._identify_and_read)
        self.memory_total = reading.memory_total or self.memory_total
        return reading

    async def read_processes(self) -> Reading:
        """Only memory is judged by these, so one that is late is of no use."""
        reading = await self._read(self._device.read_processes)
        return Reading(time.monotonic()) if reading.is_late else reading

    async def read_holders_again(self) -> tuple[Holders | None, float]:
        """Before a kill, in case a process has moved to another tenant meanwhile."""
        reading = await self.read_processes()
        try:
            return self.holders_in(reading, afresh=True), reading.taken_at
        except OSError:
            return None, reading.taken_at

    def holders_in(self, reading: Reading, *, afresh: bool = False) -> Holders | None:
        if reading.processes is None:
            return None
        holders: Holders = {}
        for pid, memory in reading.processes.items():
            member = self._services.process_table.gpu_user(pid, reading.taken_at, afresh=afresh)
            if member is None:
                self.anomalies["unverified_pids"] += 1
                # Some drivers give the host's numbers, and any that fit here would do so by chance.
                if pid and not self._services.on_host:
                    reading.problems.append(FOREIGN_PIDS)
                    return None
                continue
            self._services.shim_server.follow(member.process, member.tenant_id)
            if memory is not None and self.memory_total and memory > self.memory_total:
                self.anomalies["unknown_memory"] += 1
                memory = None
            is_gated = self._services.shim_server.is_gated(member.process, member.tenant_id)
            other_shim = why_no_shim = None
            if is_gated:
                self._services.missing_shims.forget(member.process)
            else:
                other_shim = self._services.other_shims.of(member.process)
                why_no_shim = self._why_no_shim(member, other_shim)
            posted = self._services.shim_server.swapped(
                member.process, member.tenant_id, self._index
            )
            holder = Holder(
                member.process,
                memory,
                member.untouchable,
                under_mps=pid in reading.mps_clients,
                is_mps_server=member.is_mps_server,
                instances=reading.instances_by_pid.get(pid, ()),
                other_shim=other_shim,
                why_no_shim=why_no_shim,
                swapped=0
                if memory is None
                else self._charges.swapped(member.process, memory, posted),
            )
            holders.setdefault(member.tenant_id, []).append(holder)
        self._charges.keep_only(reading.processes)
        self.newest = holders
        return holders

    def report_health(self, problems: list[str]) -> None:
        changed = problems != self._reported_problems
        self._ticks_unreported = self._ticks_unreported + 1 if changed else 0
        if self._ticks_unreported < TICKS_BEFORE_REPORT:
            return
        self._reported_problems, self._ticks_unreported = problems, 0
        self._services.events.record(
            "gpu_problem" if problems else "gpu_recovered",
            f"GPU {self._index}: {'; '.join(problems) or 'readings are back'}",
            gpu=self.identity.uuid if self.identity else None,
        )

    def _why_no_shim(self, member: Member, other_shim: OtherShim | None) -> str | None:
        """Only if it has a limit, or a shim of another release, which keeps its last limits."""
        services, tenant = self._services, self._services.registry.tenants[member.tenant_id]
        if self.identity is None or member.untouchable:
            return None
        matters = (
            other_shim in (OtherShim.OLDER, OtherShim.NEWER)
            or services.registry.limits(tenant.id, self.identity.uuid).memory
            or tenant.id in services.budgets.by_tenant
            or services.sharing.entitlement(tenant.id, self.identity.uuid).has_time_limit
        )
        if not matters or services.registry.is_protected(tenant):
            return None
        return services.missing_shims.why(member.process, tenant)

    def _identify_and_read(self) -> Reading:
        self.identity = self.identity or self._device.identify()
        return self._device.read()

    async def _read(self, call: Callable[[], Reading]) -> Reading:
        try:
            reading = await self._worker.call(call, NVML_DEADLINE)
        except TimeoutError:
            reading = Reading(time.monotonic(), problems=["NVML does not answer"])
            reading.anomalies["nvml_timeouts"] += 1
        except NvmlError as error:
            reading = Reading(time.monotonic(), problems=[str(error)])
            reading.anomalies["nvml_errors"] += 1
        if (now := time.monotonic()) - reading.taken_at > FRESH_FOR:
            reading.is_late = True
            reading.anomalies["late_readings"] += 1
            self._services.lateness.note(reading.taken_at, now)
        self.anomalies += reading.anomalies
        return reading
