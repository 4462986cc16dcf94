"""Who is suspended. Each change is a task of its own, which goes on if its caller leaves.

Whatever is not known to be wholly suspended is resumed: that is also how a failure is undone.
"""

import asyncio
import time
from collections.abc import Coroutine, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from gpuwarden.enforce.checkpoint.link import Checkpointer
from gpuwarden.errors import ConflictError, ForbiddenError, StoreError, UserError
from gpuwarden.host.procfs import find_process
from gpuwarden.model.event import EventKind
from gpuwarden.model.tenant import Tenant
from gpuwarden.node.caller import Caller
from gpuwarden.node.card import Card
from gpuwarden.node.privacy import find_tenant
from gpuwarden.node.services import Services
from gpuwarden.node.stored import suspensions
from gpuwarden.node.stored.suspensions import Phase, Suspension
from gpuwarden.node.suspend.parking import Parking
from gpuwarden.node.suspend.restoring import Restoring
from gpuwarden.node.suspend.views import Resumed, Suspended
from gpuwarden.node.suspend.within_budget import why_beyond_budget
from gpuwarden.node.swap.broker import Broker

T = TypeVar("T")

REVIEW_INTERVAL, LOOK = 0.5, 0.02
FIRST_RETRY, LONGEST_RETRY = 0.5, 30.0
# A neighbour's turn may be long, and a caller should not have to sit through it.
ANSWER_WITHIN = 60.0


class Suspender:
    def __init__(
        self,
        services: Services,
        cards: Sequence[Card],
        broker: Broker,
        folder: Path,
        simulation: Mapping[str, str] | None,
    ) -> None:
        self._services, self._cards, self._broker = services, cards, broker
        self._path, self._is_simulated = folder / suspensions.FILE_NAME, simulation is not None
        self._checkpointer = Checkpointer(folder / suspensions.LOCK_NAME, simulation or {})
        self._restoring = Restoring(services, cards, broker, self._checkpointer)
        self._records = services.losses.read(self._path, suspensions.load) or {}
        self._tasks: dict[str, asyncio.Task[Any]] = {}
        self._saving, self._is_stale = asyncio.Lock(), False
        self.obstacles: dict[str, str] = {}  # why a tenant that is being resumed does not run yet

    def is_suspended(self, tenant_id: str) -> bool:
        return tenant_id in self._records

    def review(self) -> None:
        """Call it first after the cards' first tick, and before any shim is answered."""
        for name, record in list(self._records.items()):
            if name in self._tasks:
                continue
            home = self._tenant_now(record)
            if record.phase == "suspended" and home == name:
                self._broker.set_suspended(name, suspended=True)
            elif home is None:
                self._broker.set_suspended(name, suspended=False)
                self._say("resumed", name, "is no longer suspended, since its processes have ended")
                del self._records[name]
                self._is_stale = True
            else:
                moved, cut_short = (
                    "its processes are now another tenant's",
                    "a change was cut short",
                )
                why = cut_short if home == name else moved
                self._start(name, self._resume(name, f"resumed, since {why}"))

    async def run(self) -> None:
        while True:
            await asyncio.sleep(REVIEW_INTERVAL)
            self.review()
            if self._is_stale or (self._records and not self._path.exists()):
                await self._save_if_possible()

    async def close(self) -> None:
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def suspend(self, caller: Caller, id_or_name: str) -> Suspended:
        await self._restoring.catch_up()
        tenant = find_tenant(caller, self._services.registry, id_or_name)
        if known := self._records.get(tenant.id):
            raise ConflictError(f"{tenant.name!r} is {known.phase} already")
        parking = Parking(self._services, self._cards, self._broker, tenant)
        try:
            parked = parking.choose()
        except ConflictError as error:
            raise ConflictError(f"{tenant.name!r} cannot be suspended: {error}") from None
        caller.confirm()
        self._records[tenant.id] = Suspension(
            name=tenant.name,
            phase="suspending",
            simulated=self._is_simulated,
            processes=parked,
            by_owner=caller.role == "user",
        )
        return await asyncio.shield(self._start(tenant.id, self._suspend(tenant, parking, caller)))

    async def resume(self, caller: Caller, id_or_name: str) -> Resumed:
        tenant = find_tenant(caller, self._services.registry, id_or_name)
        if (record := self._records.get(tenant.id)) is None:
            raise ConflictError(f"{tenant.name!r} is not suspended")
        if caller.role == "user" and not record.by_owner:
            raise ForbiddenError(f"an operator suspended {tenant.name!r}; ask them to resume it")
        if record.phase != "resuming" and tenant.id in self._tasks:
            raise ConflictError(f"{tenant.name!r} is being suspended; try again when that is over")
        # An undo, a recovery and an operator are never held back, or a job could stay frozen.
        if caller.role == "user" and record.phase == "suspended":
            why = why_beyond_budget(self._services, self._cards, self._records, tenant.id)
            if why:
                raise ConflictError(
                    f"{tenant.name!r} stays suspended: {why}; end or suspend one of them first"
                )
        caller.confirm()
        if tenant.id not in self._tasks:
            self._start(tenant.id, self._resume(tenant.id, "resumed", caller.name))
        return Resumed(id=tenant.id, name=tenant.name, obstacle=await self._outcome(tenant.id))

    def _start(self, name: str, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        def forget(task: asyncio.Task[T]) -> None:
            if self._tasks.get(name) is task:
                del self._tasks[name]

        self._tasks[name] = task = asyncio.create_task(work)
        task.add_done_callback(forget)
        return task

    def _resume(
        self, name: str, message: str | None, caller: str | None = None
    ) -> Coroutine[Any, Any, None]:
        self._set_phase(name, "resuming")  # At once, so that a second request sees it.
        return self._bring_back(name, message, caller)

    async def _outcome(self, name: str) -> str | None:
        """Waits for a resume to end, or to meet an obstacle."""
        task, deadline = self._tasks.get(name), time.monotonic() + ANSWER_WITHIN
        while task and not task.done() and name not in self.obstacles:
            if time.monotonic() > deadline:
                return f"it waits for {self._broker.waits_for(name) or 'the driver'}"
            await asyncio.sleep(LOOK)
        if task and task.done():
            task.result()
        return self.obstacles.get(name)

    async def _suspend(self, tenant: Tenant, parking: Parking, caller: Caller) -> Suspended:
        name, is_begun = tenant.id, False
        try:
            record = self._records[name]
            if by_checkpoint := record.by("checkpoint"):
                parking.check_host(by_checkpoint)
                async with self._checkpointer.child(by_checkpoint) as take:
                    await take("check")
            await self._save()
            is_begun = True
            with self._services.left_alone([each.process for each in record.processes]):
                if by_swap := record.by("swap"):
                    self._broker.set_suspended(name, suspended=True)
                    await parking.await_swaps(by_swap)
                if by_checkpoint:
                    await self._checkpoint(name, parking)
            if self._tenant_now(record) != name:
                raise ConflictError("its processes have ended, or are now another tenant's")
            self._broker.reserve(name, {})
            self._broker.set_suspended(name, suspended=True)
            await self._restoring.catch_up()
            freed = parking.freed(self._records[name].processes)
            self._set_phase(name, "suspended")
            await self._save()
        except (UserError, OSError) as error:
            cause = str(error).removesuffix("; nothing changed")
            message = f"cannot be suspended: {cause}; {await self._undo(name, is_begun=is_begun)}"
            self._services.events.record("suspend_failed", message, tenant, caller=caller.name)
            kind = StoreError if isinstance(error, StoreError) else ConflictError
            raise kind(f"{tenant.name!r} {message}") from None
        message = "; ".join(["suspended", *(each.in_words() for each in freed)])
        self._say("suspended", name, message, caller.name)
        return Suspended(id=name, name=tenant.name, processes=freed)

    async def _checkpoint(self, name: str, parking: Parking) -> None:
        record = self._records[name]
        async with self._checkpointer.child(record.by("checkpoint")) as take:
            held = await take("lock")
            parked = [
                each.model_copy(update={"sizes": held.get(str(each.pid), each.sizes)})
                for each in record.processes
            ]
            self._records[name] = record = record.model_copy(update={"processes": parked})
            parking.check_host(record.by("checkpoint"))
            await self._save()  # A restore must know how much room it needs.
            self._restoring.reserve(name, record.by("checkpoint"))  # So must an undo have it.
            await take("checkpoint")

    async def _undo(self, name: str, *, is_begun: bool) -> str:
        if not is_begun:
            del self._records[name]
            self._is_stale = True
            return "nothing changed"
        self._start(name, self._resume(name, None))
        obstacle = await self._outcome(name)
        return f"it does not run again yet, since {obstacle}" if obstacle else "it runs on"

    async def _bring_back(self, name: str, message: str | None, caller: str | None) -> None:
        """It never gives up, and no failure to store holds it back."""
        self._broker.set_suspended(name, suspended=False)
        await self._save_if_possible()
        record, rest = self._records[name], FIRST_RETRY
        while sizes := record.by("checkpoint"):
            home = name
            try:
                home = self._tenant_now(record) or name
                await self._restoring.restore(home, sizes, partial(self._obstruct, name))
                break
            except (UserError, OSError) as error:
                self._obstruct(name, str(error))
            finally:
                self._broker.reserve(home, {})
            await asyncio.sleep(rest)
            rest = min(2 * rest, LONGEST_RETRY)
        self._broker.reserve(name, {})
        if message or name in self.obstacles:
            self._say("resumed", name, message or "resumed", caller)
        self.obstacles.pop(name, None)
        del self._records[name]
        await self._save_if_possible()

    def _obstruct(self, name: str, obstacle: str) -> None:
        if name not in self.obstacles:
            self._say("resume_waiting", name, f"is not resumed yet, since {obstacle}")
        self.obstacles[name] = obstacle

    def _tenant_now(self, record: Suspension) -> str | None:
        """None once all have ended. It keeps the tenant listed, which no card may show."""
        for parked in record.processes:
            if (process := find_process(parked.pid)) and process == parked.process:
                with suppress(ProcessLookupError, FileNotFoundError):
                    return self._services.process_table.place(process, time.monotonic()).tenant_id
        return None

    def _set_phase(self, name: str, phase: Phase) -> None:
        self._records[name] = self._records[name].model_copy(update={"phase": phase})

    async def _save(self) -> None:
        async with self._saving:
            self._is_stale = False
            try:
                await asyncio.to_thread(suspensions.save, self._path, dict(self._records))
            except StoreError:
                self._is_stale = True
                raise

    async def _save_if_possible(self) -> None:
        with suppress(StoreError):
            await self._save()

    def _say(self, kind: EventKind, name: str, message: str, caller: str | None = None) -> None:
        ended = Tenant(id=name, name=self._records[name].name, cgroup=None)
        tenant = self._services.registry.tenants.get(name, ended)
        self._services.events.record(kind, message, tenant, caller=caller)
