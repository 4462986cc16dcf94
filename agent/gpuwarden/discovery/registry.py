"""The tenants of this node, their limits, and which one a process belongs to."""

import asyncio
import itertools
import logging
import os
import secrets
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path

from gpuwarden.discovery.layouts import Place
from gpuwarden.discovery.lookup import find_among
from gpuwarden.discovery.operator_limits import OperatorLimits
from gpuwarden.discovery.owners import owner_of
from gpuwarden.discovery.parts import Parts, divided
from gpuwarden.discovery.placement import Placement, evident_owner, named
from gpuwarden.errors import ConflictError, StoreError
from gpuwarden.host import cgroupfs
from gpuwarden.host.cgroupfs import CgroupMounts
from gpuwarden.host.procfs import Process, ancestry, boot_id
from gpuwarden.model.budget import Budget
from gpuwarden.model.gpu_settings import EffectiveGpuSettings
from gpuwarden.model.groups import in_group
from gpuwarden.model.limits import EffectiveLimits, Limits
from gpuwarden.model.owner import Owner
from gpuwarden.model.precedence import resolve
from gpuwarden.model.tenant import Container, Run, Tenant

log = logging.getLogger(__name__)

MOST_RUNS = 4096
MOST_STOPPED = 1024
ANY_CARD = EffectiveGpuSettings({})


def process_of(run: Run) -> Process:
    return Process(run.pid, run.start_ticks)


class Registry:
    def __init__(
        self,
        stored: Iterable[Tenant],
        save: Callable[[Iterable[Tenant]], None],
        operator: OperatorLimits,
        mounts: CgroupMounts,
        run: Path,
    ) -> None:
        self._save, self.mounts = save, mounts
        self._boot_id = boot_id()
        self._own_cgroups = ["/", *cgroupfs.membership(os.getpid()).values()]
        self._above_agent = {path for own in self._own_cgroups for path in cgroupfs.lineage(own)}
        # Held from a check to its write, so that two requests cannot both take the last room.
        self.changing = asyncio.Lock()
        self.card_settings: Callable[[str], EffectiveGpuSettings] = lambda _: ANY_CARD
        # The one cache of resolved limits: by tenant, and then by GPU.
        self._effective: dict[str, dict[str | None, EffectiveLimits]] = {}
        self.on_container: Callable[[Tenant, Place], None] = lambda *_: None
        self.tenants = {
            tenant.id: tenant
            for tenant in stored
            if tenant.run is None or tenant.run.boot_id == self._boot_id
        }
        self.revision = 0  # rises when a tenant comes, goes or changes
        self._changed_at: dict[str, int] = {}  # by tenant, at which revision; the latest is last
        self._run_ids: dict[str, None] = {}  # in order, and kept so that none need be searched for
        self._gone = 0  # tenants, since the rulebook last forgot its matches
        self._asked_about: set[str] = set()
        self._stopped: dict[str, Tenant] = {}  # containers with overrides, oldest first
        self.parts = Parts()
        self._placement = Placement(
            self.tenants, self._stopped, self.mounts, run, self._incarnation, self.holds_agent
        )
        for tenant in list(self.tenants.values()):
            if tenant.owner is None:  # A file of version 3 has none.
                self.tenants[tenant.id] = tenant.model_copy(update={"owner": evident_owner(tenant)})
        self.follow(operator)

    def follow(self, operator: OperatorLimits) -> None:
        for _, cgroup in operator.rulebook.matches(self._own_cgroups):
            log.warning("a rule matches %r, which holds the agent; it does not apply there", cgroup)
        self.operator = operator
        for tenant in list(self.tenants.values()):
            self._adopt(named(tenant, operator))

    def find(self, id_or_name: str) -> Tenant:
        return find_among(id_or_name, self.tenants.values(), "tenant")

    def is_protected(self, tenant: Tenant) -> bool:
        """Whether it is the root cgroup or holds the agent. Such a tenant is only ever watched."""
        return tenant.cgroup is not None and self.holds_agent(tenant.cgroup)

    def limits(self, tenant_id: str, gpu: str | None) -> EffectiveLimits:
        try:
            return self._effective[tenant_id][gpu]
        except KeyError:
            limits = self.limits_if(self.tenants[tenant_id], gpu)
            self._effective.setdefault(tenant_id, {})[gpu] = limits
            return limits

    def limits_if(
        self,
        tenant: Tenant,
        gpu: str | None,
        operator: OperatorLimits | None = None,
        card: EffectiveGpuSettings | None = None,
    ) -> EffectiveLimits:
        """The limits that a tenant would have with this record, config or card settings."""
        operator = operator or self.operator
        card = card or (self.card_settings(gpu) if gpu else ANY_CARD)
        if self.is_protected(tenant):
            return resolve([], card)
        layers = operator.layers(tenant, gpu)
        if (count := self.parts.count(tenant, gpu)) > 1:
            layers = divided(layers, count)
        budget = operator.people.budget(tenant.owner)
        return in_group(resolve(layers, card), tenant.owner, budget, card)

    def budget(self, owner: Owner | None) -> Budget | None:
        return self.operator.people.budget(owner)

    def cards_changed(self) -> None:
        self.revision += 1
        for tenant_id in self.tenants:
            self._note_change(tenant_id)

    def changed_since(self, revision: int | None) -> list[str]:
        """The tenants that have come, or whose records or limits may differ. For None, all."""
        since, latest_first = revision or 0, reversed(self._changed_at)
        return list(itertools.takewhile(lambda name: self._changed_at[name] > since, latest_first))

    def runs(self) -> list[Tenant]:
        return [self.tenants[tenant_id] for tenant_id in self._run_ids]

    def _run_of(self, process: Process, path: str) -> Tenant | None:
        """The innermost `run` that holds a process: by cgroup, or by descent where it has none."""
        runs = self.runs()
        by_descent = {process_of(t.run): t for t in runs if t.run and t.cgroup is None}
        if by_descent:
            for ancestor in ancestry(process):
                if ancestor in by_descent:
                    return by_descent[ancestor]
        above = set(cgroupfs.lineage(path))
        holding = [tenant for tenant in runs if tenant.cgroup in above]
        return max(holding, key=lambda tenant: len(tenant.cgroup or ""), default=None)

    def identify(self, process: Process, operator: OperatorLimits | None = None) -> Tenant:
        """A process's tenant, which need not be listed yet. Nothing that it says counts."""
        return self._locate(process, operator or self.operator)[0]

    def enrol(self, process: Process) -> Tenant:
        tenant, place = self._locate(process, self.operator)
        if self.tenants.get(tenant.id) is not tenant:
            self._adopt(tenant)
            self._asked_about.discard(tenant.id)
            self._stopped.pop(tenant.id, None)
        self._placement.last_met[tenant.id] = process
        if place and tenant.id not in self._asked_about:
            self._asked_about.add(tenant.id)
            self.on_container(tenant, place)
        return tenant

    def owner_of_run(self, process: Process) -> Owner | None:
        return self._placement.owner_of_run(process)

    @property
    def default(self) -> Limits:
        return self.operator.default

    def refresh(self, tenant_id: str) -> Tenant:
        """Work its name and limits out again."""
        self._adopt(named(self.tenants[tenant_id], self.operator))
        return self.tenants[tenant_id]

    def ask_again(self) -> None:
        """Each container is looked up afresh when one of its processes is next placed."""
        self._asked_about.clear()

    def set_container(
        self, tenant_id: str, container: Container, owner: Owner | None = None
    ) -> Tenant:
        tenant = self.tenants[tenant_id].model_copy(update={"container": container})
        owner = evident_owner(tenant) or owner or tenant.owner
        self._adopt(named(tenant.model_copy(update={"owner": owner}), self.operator))
        return self.tenants[tenant_id]

    def restore(self, tenant: Tenant) -> None:
        """For a record that was lost. The caller saves."""
        self._adopt(tenant)

    async def save_if_possible(self) -> None:
        async with self.changing:
            await self._save_if_possible()

    async def start_run(
        self, run: Run, name: str | None, command: str, admit: Callable[[Tenant], None]
    ) -> Tenant:
        process = process_of(run)
        async with self.changing:
            running = [t for t in self.tenants.values() if not (t.run and self.has_ended(t))]
            owner = self.owner_of_run(process)
            rivals = (t for t in running if not (t.owner and owner) or t.owner.key == owner.key)
            taken = {tenant.name for tenant in rivals} | self.tenants.keys()
            if name in taken:
                raise ConflictError(f"a tenant is already called {name!r}; choose another name")
            # Runs alone, since a user can make any number of cgroups without asking.
            if sum(tenant.run is not None for tenant in running) >= MOST_RUNS:
                raise ConflictError(f"this node already has {MOST_RUNS} runs; end some first")
            numbered = (f"{command}-{n}" if n > 1 else command for n in itertools.count(1))
            name = name or next(candidate for candidate in numbered if candidate not in taken)
            tenant_id, cgroup = f"run-{secrets.token_hex(4)}", None
            admit(Tenant(id=tenant_id, name=name, cgroup=None, owner=owner, run=run))
            # Without cgroup v2, or the right to change it, the tenant is known by descent.
            with suppress(OSError):
                move = self.mounts.move_to_child
                cgroup = await asyncio.to_thread(move, process.pid, f"gpuwarden-{tenant_id}")
            tenant = Tenant(id=tenant_id, name=name, cgroup=cgroup, owner=owner, run=run)
            try:
                await self._commit(tenant)
            except StoreError:
                if cgroup is not None:
                    await asyncio.to_thread(self._undo_move, process, cgroup)
                raise
            # A run that ended a moment ago must not make this name ambiguous.
            for other in list(self.tenants.values()):
                if other.name == name and other.id != tenant_id and self.has_ended(other):
                    self.tenants[other.id] = other.model_copy(update={"name": other.id})
            return tenant

    async def change(self, id_or_name: str, edit: Callable[[Tenant], Tenant]) -> Tenant:
        """Nothing changes unless `edit` accepts and the result reaches the disk."""
        async with self.changing:
            tenant = edit(self.find(id_or_name))
            await self._commit(tenant)
            return self.tenants[tenant.id]

    async def forget_ended(
        self, in_use: Callable[[], Collection[str]], on_forget: Callable[[str], None]
    ) -> list[Tenant]:
        """`on_forget` is called as each goes, so that nothing is left holding a dead id."""
        async with self.changing:
            busy = in_use()
            ended = [t for t in self.tenants.values() if t.id not in busy and self.has_ended(t)]
            for tenant in ended:
                on_forget(tenant.id)
                del self.tenants[tenant.id]
                self._run_ids.pop(tenant.id, None)
                self._placement.last_met.pop(tenant.id, None)
                self.parts.remove(tenant)
                self.revision += 1
                for other in self.parts.beside(tenant):
                    self._note_change(other)
                del self._changed_at[tenant.id]
                self._effective.pop(tenant.id, None)
                self._asked_about.discard(tenant.id)
                if tenant.container and tenant.has_override:
                    self._stopped[tenant.id] = tenant
                    if len(self._stopped) > MOST_STOPPED:
                        del self._stopped[next(iter(self._stopped))]
                if tenant.run and tenant.cgroup and self.mounts.unified:
                    cgroupfs.remove_empty(self.mounts.folder(tenant.cgroup))
            self._gone += len(ended)
            if self._gone > len(self.tenants):  # Most of what it remembers is now of those.
                self._gone = 0
                self.operator.rulebook.forget_matches()
            if any(tenant.is_stored for tenant in ended):
                await self._save_if_possible()
            return ended

    def _locate(self, process: Process, operator: OperatorLimits) -> tuple[Tenant, Place | None]:
        paths = cgroupfs.membership(process.pid)
        if run := self._run_of(process, paths.get(cgroupfs.UNIFIED, "/")):
            return run if run.owner else run.model_copy(update={"owner": owner_of(process)}), None
        return self._placement.locate(process, paths.values(), operator)

    async def _save_if_possible(self) -> None:
        """For what is found again, or dropped again, after a restart."""
        with suppress(StoreError):
            await asyncio.to_thread(self._save, list((self._stopped | self.tenants).values()))

    async def _commit(self, tenant: Tenant) -> None:
        await asyncio.to_thread(
            self._save, (self._stopped | self.tenants | {tenant.id: tenant}).values()
        )
        # Its runtime may have answered, or the config changed, while the file was being written.
        latest = self.tenants.get(tenant.id, tenant)
        found = {"container": latest.container, "owner": latest.owner, "shards": latest.shards}
        self._adopt(named(tenant.model_copy(update=found), self.operator))

    def _adopt(self, tenant: Tenant) -> None:
        self.tenants[tenant.id] = tenant
        self.parts.add(tenant)
        if tenant.run:
            self._run_ids[tenant.id] = None
        self._note_change(tenant.id)

    def _note_change(self, tenant_id: str) -> None:
        self.revision += 1
        self._effective.pop(tenant_id, None)
        self._changed_at.pop(tenant_id, None)
        self._changed_at[tenant_id] = self.revision

    def holds_agent(self, cgroup: str) -> bool:
        return cgroup in self._above_agent

    def _incarnation(self, cgroup: str) -> str | None:
        inode = self.mounts.inode(cgroup)
        return None if inode is None else f"{self._boot_id}/{inode}"

    def _undo_move(self, process: Process, cgroup: str) -> None:
        folder = self.mounts.folder(cgroup)
        with suppress(OSError):
            if process.is_alive():
                cgroupfs.move_process(process.pid, folder.parent)
        cgroupfs.remove_empty(folder)

    def has_ended(self, tenant: Tenant) -> bool:
        if tenant.run is None:
            # A part with no process would book some of the rule's share for nothing.
            is_whole = not (tenant.is_part or self.parts.beside(tenant))
            has_rule = is_whole and self.operator.rule_for(tenant)
            worth_keeping = tenant.has_override or tenant.container or has_rule
            current = self._incarnation(tenant.cgroup or "/")
            return not (worth_keeping and current and tenant.incarnation in (None, current))
        if process_of(tenant.run).is_alive():
            return False
        if tenant.cgroup is None or self.mounts.unified is None:
            return True
        return not cgroupfs.is_populated(self.mounts.folder(tenant.cgroup))
