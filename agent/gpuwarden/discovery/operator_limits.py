"""The operator's rules and default, and what they make of a tenant."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from gpuwarden.discovery.people import People
from gpuwarden.discovery.rootless import without_request
from gpuwarden.discovery.rulebook import Rulebook
from gpuwarden.discovery.rules import Rule
from gpuwarden.discovery.slurm import job_of
from gpuwarden.discovery.slurm_shards import SlurmSettings
from gpuwarden.model.limits import Limits
from gpuwarden.model.precedence import Layer, layers_of
from gpuwarden.model.tenant import Tenant


def _own_name(tenant: Tenant, cgroup: str) -> str:
    if container := tenant.container:
        return container.name or container.id[:12]
    job = job_of(cgroup)
    return f"job_{job.id}" if job and job.id and job.cgroup == cgroup else cgroup.rpartition("/")[2]


@dataclass(frozen=True)
class OperatorLimits:
    rules: Sequence[Rule]
    default: Limits
    people: People = People()
    slurm: SlurmSettings = SlurmSettings()

    @cached_property
    def rulebook(self) -> Rulebook:
        has_budgets = self.people.has_self_service or bool(self.people.rules)
        return Rulebook(self.rules, whole_jobs=self.slurm.shards or has_budgets)

    def covering(self, tenant: Tenant) -> list[int]:
        """The numbers of the rules that match a tenant. The first applies."""
        if tenant.run or tenant.cgroup is None:
            return []
        name = tenant.container.name if tenant.container else None
        return self.rulebook.covering(tenant.cgroup, name)

    def rule_for(self, tenant: Tenant) -> Rule | None:
        return next((self.rules[number] for number in self.covering(tenant)), None)

    def awaits_job_id(self, tenant: Tenant) -> bool:
        """Whether its rule may depend on a Slurm job's id that has not been read."""
        if tenant.run or tenant.cgroup is None or not self.rulebook.needs_job_ids:
            return False
        job = job_of(tenant.cgroup)
        return job is not None and job.id is None

    def is_sharded(self, tenant: Tenant) -> bool:
        """Whether Slurm sets its limits. That goes for whatever is inside a job."""
        return self.slurm.shards and job_of(tenant.cgroup or "/") is not None

    def awaits_shards(self, tenant: Tenant) -> bool:
        return tenant.shards is None and self.is_sharded(tenant)

    def named(self, tenant: Tenant) -> Tenant:
        """The config can name a cgroup, and may have changed since the record was written."""
        if tenant.run or tenant.cgroup is None:
            return tenant
        rule, own = self.rule_for(tenant), _own_name(tenant, tenant.cgroup)
        return tenant.model_copy(update={"name": (rule and rule.name) or own or "host"})

    def layers(self, tenant: Tenant, gpu: str | None) -> list[Layer]:
        rule, is_sure = self.rule_for(tenant), not self.awaits_job_id(tenant)
        budget = self.people.budget(tenant.owner)
        tenant = without_request(tenant) if budget else tenant
        layers = layers_of(tenant, gpu, self.default, budget, rule, rule_is_sure=is_sure)
        if self.is_sharded(tenant):  # It beats what the job says, and yields to the operator.
            place = next(n for n, (source, _) in enumerate(layers) if source in ("config", "api"))
            layers.insert(place, ("slurm", tenant.shards))
        return layers
