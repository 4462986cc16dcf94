"""Makes a tenant of a `gpuwarden run`, at once or when its turn comes.

A waiting `run` sends its request again and again, and is known by its process. Cards are booked
only in answer to such a request, so one that is stopped or dead is given none.
"""

import asyncio
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from gpuwarden.control.queue import Wait
from gpuwarden.discovery.registry import process_of
from gpuwarden.errors import ConflictError, ForbiddenError
from gpuwarden.host.procfs import Process, boot_id
from gpuwarden.model.limits import Limits
from gpuwarden.model.owner import Owner
from gpuwarden.model.tenant import Run, Tenant
from gpuwarden.node.admission import Admission
from gpuwarden.node.caller import Caller
from gpuwarden.node.node import Node
from gpuwarden.node.privacy import find_for, may_list
from gpuwarden.node.queue.entries import Entries, Entry, JobView, since_boot
from gpuwarden.node.queue.line import Line, Standing
from gpuwarden.node.queue.permission import check_number, tenant_to_join
from gpuwarden.node.queue.survey import is_parked
from gpuwarden.node.user_limits import check_budget, check_user_bookings, check_user_limits
from gpuwarden.node.visibility import Visibility, naming

MOST_QUEUED, MOST_QUEUED_EACH = 1024, 100
SWEEP_INTERVAL = 1.0


@dataclass(frozen=True)
class Request:
    name: str | None
    command: str
    limits: Limits
    gpus: int = 0  # to pick
    wait: bool = False
    queued_as: str | None = None


@dataclass(frozen=True)
class Started:
    tenant: Tenant
    environment: Mapping[str, str] = field(default_factory=dict)
    joined: str | None = None


@dataclass(frozen=True)
class Waiting:
    job: JobView
    retry_seconds: float


class Runs:
    def __init__(self, node: Node, path: Path, used_lately: Callable[[Owner], float]) -> None:
        self._node, self._services = node, node.services
        self._registry, self._sharing = node.services.registry, node.services.sharing
        self._sharing.is_parked = partial(is_parked, node)
        self._admission = Admission(self._sharing, self._registry)
        self._entries = Entries(path, node.services)
        self._line = Line(node, used_lately)
        # Held from a decision to its booking, and for every change of the entries.
        self._changing = asyncio.Lock()

    async def run(self) -> None:
        while True:
            async with self._changing:
                gone = [each for each in self._entries.all.values() if not each.process.is_alive()]
                await self._entries.remove(gone, "ended")
            await asyncio.sleep(SWEEP_INTERVAL)

    async def start_run(self, caller: Caller, request: Request) -> Started | Waiting:
        if (process := caller.process) is None:
            raise ForbiddenError("a run starts over the Unix socket, in the agent's PID namespace")
        entry = self._entries.all.get(process)
        if request.wait and entry and not entry.cancelled_by and not self._run_of(process):
            self._line.expect(entry, 0)
            standing = self._line.recent(self._waiting())[entry.id]
            if isinstance(standing.verdict, Wait) and not self._line.survey.why_never(entry):
                return self._wait(entry, standing)  # The usual answer, at little cost.
        # Outside the lock, since the read may block.
        visibility = await asyncio.to_thread(Visibility.of, process)
        if (owner := self._registry.owner_of_run(process)) is None:
            raise ForbiddenError("the calling process has ended")
        async with self._changing:
            try:
                return await self._answer(caller, process, owner, request, visibility)
            except (ConflictError, ForbiddenError) as error:
                if (entry := self._entries.all.get(process)) and not entry.cancelled_by:
                    await self._entries.remove([entry], f"was refused ({error})")
                raise

    async def _answer(
        self, caller: Caller, process: Process, owner: Owner, request: Request, seen: Visibility
    ) -> Started | Waiting:
        if request.gpus and (booked := self._run_of(process)):  # Its answer was lost.
            return await self._picked(booked, process)
        entry = self._entries.all.get(process)
        if entry and entry.cancelled_by and request.queued_as == entry.id:
            raise ConflictError(f"{entry.id} was cancelled by {entry.cancelled_by}")
        if joined := tenant_to_join(self._services, process, owner, picks=bool(request.gpus)):
            return Started(joined[0], joined=joined[1])
        try:
            process.send_signal(0)
        except PermissionError:
            raise ForbiddenError(
                "the agent cannot limit this user's jobs; run it as root"
            ) from None
        check_user_limits(caller, request.limits, self._services)
        check_budget(owner, request.limits, self._services)
        if not request.gpus:
            check_number(self._services, owner)
            return Started(await self._start(caller, process, request, seen))
        if entry and not entry.cancelled_by:
            return await self._try(caller, entry, self._waiting(), is_queued=True)
        entry = Entry(
            id=f"job-{secrets.token_hex(4)}",
            pid=process.pid,
            start_ticks=process.start_ticks,
            owner=owner,
            caller=caller.name,
            name=request.name,
            command=request.command,
            limits=request.limits,
            gpus=request.gpus,
            among=None if seen.devices is None else self._admission.named_by(seen),
            since=since_boot(),
        )
        check_number(self._services, owner)
        self._check_entry(entry, waits=request.wait)
        outcome = await self._try(caller, entry, [*self._waiting(), entry], is_queued=False)
        if isinstance(outcome, Waiting):
            if not request.wait:
                self._line.forget()
                raise ConflictError(f"no room now; with --wait, {outcome.job.waits_for}")
            caller.confirm()
            await self._entries.add(entry)
        return outcome

    def _check_entry(self, entry: Entry, *, waits: bool) -> None:
        waiting = self._entries.waiting()
        own = [each for each in waiting if each.owner.key == entry.owner.key]
        if waits and len(own) >= MOST_QUEUED_EACH:
            raise ConflictError(f"you already have {MOST_QUEUED_EACH} jobs in the queue")
        if waits and len(waiting) >= MOST_QUEUED:
            raise ConflictError(f"the queue is full, with {MOST_QUEUED} jobs")
        runs = (t for t in self._registry.runs() if t.owner and t.owner.key == entry.owner.key)
        is_running = any(t.name == entry.name and not self._registry.has_ended(t) for t in runs)
        if entry.name and (is_running or any(each.name == entry.name for each in own)):
            raise ConflictError(f"a job is already called {entry.name!r}; choose another name")

    async def _try(
        self, caller: Caller, entry: Entry, entries: Sequence[Entry], *, is_queued: bool
    ) -> Started | Waiting:
        self._line.expect(entry, 0)
        standing = (self._line.recent if is_queued else self._line.afresh)(entries)[entry.id]
        if is_queued and not isinstance(standing.verdict, Wait):
            standing = self._line.afresh(entries)[entry.id]
        if never := self._line.survey.why_never(entry):
            self._line.forget()
            raise ConflictError(never)
        if isinstance(standing.verdict, Wait):
            return self._wait(entry, standing)
        cards = self._line.survey.cards
        keys = sorted(standing.verdict, key=lambda key: cards[key].index)
        request = Request(entry.name, entry.command, entry.limits, entry.gpus)
        visibility = Visibility(",".join(keys))
        run = self._record(entry.process, request, visibility)
        try:  # Admission knows one more bound, the node's swap space.
            new = Tenant(id=entry.id, name="", cgroup=None, owner=entry.owner, run=run)
            self._admission.check_tenant(None, new)
        except ConflictError as error:
            waiting = self._wait(entry, standing)
            waiting.job.waits_for = f"it waits: {error}"
            return waiting
        tenant = await self._start(caller, entry.process, request, visibility)
        self._line.note_start(entry)
        return await self._picked(tenant, entry.process)

    def _record(self, process: Process, request: Request, visibility: Visibility) -> Run:
        return Run(
            boot_id=boot_id(),
            pid=process.pid,
            start_ticks=process.start_ticks,
            limits=request.limits,
            gpus=self._admission.named_by(visibility),
            picked=bool(request.gpus),
        )

    async def _start(
        self, caller: Caller, process: Process, request: Request, visibility: Visibility
    ) -> Tenant:
        run = self._record(process, request, visibility)

        def admit(new: Tenant) -> None:
            self._admission.check_run(new, visibility)
            if caller.role == "user":
                check_user_bookings(None, new, self._services)
            caller.confirm()

        tenant = await self._registry.start_run(run, request.name, request.command, admit)
        where = f" on {', '.join(run.gpus)}" if run.picked else ""
        message = f"started{where}; limits: {request.limits.described()}"
        self._services.events.record("run_started", message, tenant, caller=caller.name)
        return tenant

    async def _picked(self, tenant: Tenant, process: Process) -> Started:
        if entry := self._entries.all.get(process):
            await self._entries.remove([entry], "started", tenant)
        all_answer = all(card.reading.processes is not None for card in self._node.cards)
        keys = tenant.run.gpus if tenant.run else ()
        return Started(tenant, naming(keys, self._sharing.cards.values(), all_answer=all_answer))

    def _run_of(self, process: Process) -> Tenant | None:
        return self._picked_runs().get(process)

    def _picked_runs(self) -> dict[Process, Tenant]:
        return {process_of(t.run): t for t in self._registry.runs() if t.run and t.run.picked}

    def _waiting(self) -> list[Entry]:
        """Without any that an agent booked just before it died."""
        booked = self._picked_runs()
        return [entry for entry in self._entries.waiting() if entry.process not in booked]

    def _wait(self, entry: Entry, standing: Standing) -> Waiting:
        self._line.expect(entry, standing.retry_seconds)
        return Waiting(self._view(entry, standing, in_full=True), standing.retry_seconds)

    def _view(self, entry: Entry, standing: Standing, *, in_full: bool) -> JobView:
        view = JobView(
            id=entry.id,
            place=standing.place,
            owner=entry.owner,
            pid=entry.pid,
            command=entry.command,
            gpus=entry.gpus,
            waited_seconds=round(entry.waited, 1),
        )
        if in_full:
            view.name, view.limits = entry.name, entry.limits.described()
            view.waits_for = self._line.describe(entry, standing.verdict)
        return view

    def waiting(self, caller: Caller) -> list[JobView]:
        entries = self._waiting()
        standings = self._line.recent(entries)
        listed = (entry for entry in entries if may_list(caller, entry.owner))
        views = (self._view(e, standings[e.id], in_full=caller.may_see(e.owner)) for e in listed)
        return sorted(views, key=lambda view: view.place)

    async def cancel(self, caller: Caller, id_or_name: str) -> str:
        async with self._changing:
            entry = find_for(caller, id_or_name, self._waiting(), "job")
            caller.confirm()
            await self._entries.cancel(entry, caller.name)
            self._line.forget()
            return entry.id
