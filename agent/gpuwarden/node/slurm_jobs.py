"""Gives each Slurm job the limits of its shards, as its first process meets the GPU."""

import asyncio
from collections.abc import Callable

from gpuwarden.discovery.slurm import job_of
from gpuwarden.discovery.slurm_gres import SlurmSilentError, limits_of
from gpuwarden.discovery.slurm_shards import Scontrol
from gpuwarden.model.limits import Limits
from gpuwarden.model.tenant import Tenant
from gpuwarden.node.services import Services

FIRST_RETRY, LONGEST_RETRY = 0.5, 30.0
LOOKUPS_AT_ONCE = 4


class SlurmJobs:
    def __init__(self, services: Services, on_change: Callable[[str], None]) -> None:
        self._services, self._on_change = services, on_change
        self._lookups: dict[str, tuple[asyncio.Task[None], asyncio.Event]] = {}
        self._turns = asyncio.Semaphore(LOOKUPS_AT_ONCE)
        self._revision = -1

    def first_try(self, tenant_id: str) -> asyncio.Event | None:
        """What a shim should wait for before it is given its limits."""
        if self._unread(tenant_id) is None:
            return None
        if tenant_id not in self._lookups:
            tried = asyncio.Event()
            self._lookups[tenant_id] = asyncio.create_task(self._look_up(tenant_id, tried)), tried
        _, tried = self._lookups[tenant_id]
        return None if tried.is_set() else tried

    def check(self) -> None:
        """To be called every second, for jobs with no shim and for a change of the config."""
        registry = self._services.registry
        if registry.operator.slurm.shards and registry.revision != self._revision:
            self._revision = registry.revision
            for tenant_id in registry.tenants:
                self.first_try(tenant_id)

    def _unread(self, tenant_id: str) -> Tenant | None:
        registry = self._services.registry
        tenant = registry.tenants.get(tenant_id)
        return tenant if tenant and registry.operator.awaits_shards(tenant) else None

    async def _look_up(self, tenant_id: str, tried: asyncio.Event) -> None:
        registry, problems = self._services.registry, self._services.problems
        subject, rest = f"shards of {tenant_id}", FIRST_RETRY
        try:
            while asked := self._unread(tenant_id):
                try:
                    limits = await self._ask(asked)
                except SlurmSilentError as error:
                    problem = (
                        f"the shards of {asked.name!r} are not enforced ({error}); until Slurm "
                        "answers, nothing of it is killed"
                    )
                    problems.report(subject, problem)
                    tried.set()
                    await asyncio.sleep(rest)
                    rest = min(2 * rest, LONGEST_RETRY)
                    continue
                tenant = self._unread(tenant_id)
                if tenant and tenant.incarnation == asked.incarnation:  # It was not requeued.
                    registry.restore(tenant.model_copy(update={"shards": limits}))
                    self._on_change(tenant_id)
        finally:
            tried.set()
            problems.clear(subject)
            del self._lookups[tenant_id]
        await registry.save_if_possible()

    async def _ask(self, tenant: Tenant) -> Limits:
        job = job_of(tenant.cgroup or "/")
        if job is None or job.id is None:
            raise SlurmSilentError("its cgroup shows no slurmstepd of root's, so its id is unknown")
        scontrol = Scontrol(self._services.registry.operator.slurm.scontrol)
        async with self._turns:
            return limits_of(await scontrol.part_of_card(job.id))
