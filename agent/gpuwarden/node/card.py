"""One GPU's loop: read, step, act."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace

from gpuwarden.control.polling import can_wait
from gpuwarden.control.sampler_phase import SAMPLER_PERIOD
from gpuwarden.control.state import State
from gpuwarden.control.step import step
from gpuwarden.enforce.pages import Pages
from gpuwarden.gpu.nvml import Reading
from gpuwarden.host import descriptors
from gpuwarden.model.gpu import Identity, Instance
from gpuwarden.model.plan import Plan
from gpuwarden.model.vitals import Vitals
from gpuwarden.node.activity import Activity
from gpuwarden.node.card_enforcer import CardEnforcer
from gpuwarden.node.card_reader import CardReader
from gpuwarden.node.holders import Holders
from gpuwarden.node.instances import describe_layout, whole_for, whole_on_arrival
from gpuwarden.node.leftovers import Leftover
from gpuwarden.node.memory.accounts import Before, MemoryAccounts
from gpuwarden.node.memory.guard import FRESH_FOR, MemoryGuard
from gpuwarden.node.mig_control import MigControl
from gpuwarden.node.quiet import Quiet
from gpuwarden.node.returning import Returning
from gpuwarden.node.sampling import Counted, count_gates, sample_of
from gpuwarden.node.services import Services
from gpuwarden.node.swap.broker import Broker
from gpuwarden.node.totals import CardTotals

log = logging.getLogger(__name__)

SHORTEST_REST = 0.02
# Cards that sample together would tick back to back, and the API would wait for them all.
STAGGER, CROWDED_STAGGER, STAGGERED_CARDS = 0.006, 0.016, 8


class Card:
    def __init__(self, index: int, services: Services, broker: Broker) -> None:
        self.index, self.broker = index, broker
        self._reader = CardReader(services, index)
        self._enforcer = CardEnforcer(services, index, self.memory_for)
        self.reading = Reading(time.monotonic())
        self.last_seen: Holders = {}  # outlasts an outage, unlike `holders`
        self.instances: tuple[Instance, ...] | None = None  # None while MIG is off
        self.mig_control = MigControl()
        self.anomalies = self._reader.anomalies
        self.ticked_at = time.monotonic()
        self.totals = CardTotals()
        self.memory_accounts = MemoryAccounts(services, index, self.totals)
        self.guard: MemoryGuard | None = None
        self.activity = Activity()
        self.leftovers: list[Leftover] = []
        self._services = services
        self._state = State()
        self._quiet = Quiet(services, index)
        self._returning = Returning(services.shim_server)
        self._observed = asyncio.Condition()

    @property
    def identity(self) -> Identity | None:
        return self._reader.identity

    @property
    def memory_total(self) -> int | None:
        return self._reader.memory_total

    @property
    def plan(self) -> Plan:
        return self._enforcer.plan

    @property
    def holders(self) -> Holders:
        return self._services.holders.get(self.index, {})

    @property
    def vitals(self) -> Vitals:
        return self._services.sensors.vitals(self.index)

    async def run(self) -> None:
        while True:
            began = time.monotonic()
            await self._guarded(self._poll)
            self.ticked_at = time.monotonic()
            # Reading just after NVML samples keeps the delay short and the shims' counters in step.
            sampled = self.reading.next_sample_at or began + 1
            sampled += self._quiet.partial_polls * (self.reading.sampler_period or SAMPLER_PERIOD)
            apart = CROWDED_STAGGER if self._quiet.is_crowded() else STAGGER
            stagger = self.index % STAGGERED_CARDS * apart
            due = min(sampled + stagger, began + SAMPLER_PERIOD * 1.05)
            due = max(due, time.monotonic() + SHORTEST_REST)
            while await self.memory_accounts.wanted_before(due):
                await self._guarded(self._read_memory_early)

    async def tick(self) -> None:
        slots, counted = self.memory_accounts.begin(), count_gates(self._services, self.index)
        self.reading = reading = await self._reader.read_all()
        if self.identity is None:
            self._reader.report_health(reading.problems)
            return
        self._services.sharing.meet(self.index, self.identity.uuid)
        if reading.processes is not None:
            self._follow_layout(self.identity, reading.instances)
        holders = self._reader.holders_in(reading)
        self._reader.report_health(reading.problems)
        self._services.holders[self.index] = holders or {}
        self.activity.note(reading, holders, self.broker.moving(reading.taken_at))
        self._control(self.identity.uuid, reading, counted, forget=holders is not None)
        if holders is not None:
            self.last_seen = holders
            self._services.sharing.review(
                self.identity,
                holders,
                self.memory_total,
                reading.memory_used,
                self.memory_accounts.managed,
                self.instances,
            )
            if reading.is_late:  # It will do for shares, but not to give room or to blame growth.
                return
            self._end_reading(slots, holders, self.identity.uuid)
            if self.guard is None:
                self.guard = MemoryGuard(
                    self._services, self.index, self.identity.uuid, self.totals
                )
            self.guard.watch.expect_restores(self.memory_accounts.off_card, reading.taken_at)
            # It may have missed a process, so to the guard this is an outage.
            if not self._services.process_table.is_blind:
                await self.guard.check(
                    holders, reading.taken_at, self.memory_total, self._reader.read_holders_again
                )
            waits = self.guard.all_fit and can_wait(self._state, self.plan)
            self._quiet.note_tick(reading, self.identity.uuid, can_wait=waits)

    def draining_from(self, tenant_id: str) -> int | None:
        return self.guard.watch.draining_from(tenant_id) if self.guard else None

    def idle_seconds(self, tenant_id: str) -> float | None:
        """For how long it has done no work on any card. Zero while it works, None if unknown."""
        return self.activity.idle_seconds.get(tenant_id)

    async def read_holders_again(self) -> tuple[Holders | None, float]:
        return await self._reader.read_holders_again()

    async def catch_up(self) -> None:
        """Waits a little for a reading, so that any growth from now on counts as seen."""
        if (guard := self.guard) is None:
            return
        now = time.monotonic()
        self.memory_accounts.ask_for_reading()
        with suppress(TimeoutError):
            async with asyncio.timeout(FRESH_FOR), self._observed:
                await self._observed.wait_for(lambda: guard.watch.read_at > now)

    def publish(self, tenant_id: str, pages: Pages) -> None:
        if self.identity:
            self._enforcer.publish(self.identity.uuid, tenant_id, pages)
            self._services.scheduler.flush()

    def memory_for(self, tenant_id: str) -> int | None:
        """What a tenant's percentage is of."""
        if self.instances is None:
            return self.memory_total
        if held := self._reader.newest.get(tenant_id):
            return whole_for(held, None)
        tenant = self._services.registry.tenants.get(tenant_id)
        return whole_on_arrival(self.instances, tenant.run.gpus if tenant and tenant.run else ())

    def _follow_layout(self, identity: Identity, instances: tuple[Instance, ...] | None) -> None:
        was_off, self.instances = self.instances is None, instances
        uuids = tuple(each.uuid for each in instances or () if each.uuid)
        if uuids == identity.instances and was_off == (instances is None):
            return
        self._reader.identity = replace(identity, instances=uuids)
        if was_off or instances is None:
            self._state, self.mig_control = State(), MigControl()
        if not self.reading.problems:
            message = f"GPU {self.index}: {describe_layout(instances)}"
            self._services.events.record("gpu_changed", message, gpu=identity.uuid)

    async def _guarded(self, work: Callable[[], Awaitable[None]]) -> None:
        subject = f"GPU {self.index} {work.__name__}"
        try:
            await work()
            self._services.problems.clear(subject)
            async with self._observed:
                self._observed.notify_all()
        except Exception as error:
            problem = f"GPU {self.index}: control failed ({error}), so its limits may not hold"
            self._services.problems.report(subject, problem)
            if isinstance(error, OSError) and descriptors.is_shortage(error):
                return  # That is no fault of ours.
            # One card's fault must not stop the others. Its pauses lapse by themselves.
            self.anomalies["internal_errors"] += 1
            if self.anomalies["internal_errors"] == 1:
                log.exception("GPU %d: control failed; trying on", self.index)

    async def _poll(self) -> None:
        if self.identity and self._quiet.allows_partial_poll(time.monotonic()):
            partial = await self._reader.read_processes()
            if self._quiet.holds(partial, self.identity.uuid):
                return
        self._quiet.partial_polls = 0
        await self.tick()

    async def _read_memory_early(self) -> None:
        self._quiet.disturb(time.monotonic())
        slots = self.memory_accounts.begin()
        if self.identity is None:
            return
        reading = await self._reader.read_processes()
        if (holders := self._reader.holders_in(reading)) is not None:
            if self.guard and not self._services.process_table.is_blind:
                self.guard.watch.observe(holders, self.memory_total, reading.taken_at)
            if self.instances is not None:  # A newcomer's cap may depend on its instance.
                for tenant_id in slots.keys() & self._services.shim_server.slot_tables.keys():
                    self.publish(tenant_id, self._services.shim_server.slot_tables[tenant_id].pages)
            self._end_reading(slots, holders, self.identity.uuid)
            if self.guard:
                self.guard.watch.expect_restores(self.memory_accounts.off_card, reading.taken_at)

    def _end_reading(self, slots: dict[str, Before], holders: Holders, uuid: str) -> None:
        def hand_out() -> None:
            on_mig = self.instances is not None
            self.broker.observe(self.index, uuid, self.reading, holders, on_mig=on_mig)

        self.memory_accounts.finish(slots, holders, uuid, hand_out)

    def _control(self, uuid: str, reading: Reading, counted: Counted, *, forget: bool) -> None:
        """With no process list nobody is paused, but what has been learnt is kept."""
        services = self._services
        returning = self._returning.expected(self.holders, reading)
        moving = self.broker.moving(reading.taken_at)
        sample = sample_of(services, self.index, uuid, reading, counted, returning, moving)
        if self.instances is None:
            state, plan = step(self._state, sample, services.tuning)
            if forget:
                self._state = state
        else:
            plan = self.mig_control.step(sample, self.holders, services.tuning, forget=forget)
        self._enforcer.apply(uuid, plan, self.memory_total, on_mig=self.instances is not None)
        for tenant_id in plan.decisions:
            totals = self.totals.of(services.registry.tenants[tenant_id])
            if spent := plan.spent.get(tenant_id):
                totals.gpu_seconds += spent.on_gpu
                totals.throttled_seconds += spent.throttled
