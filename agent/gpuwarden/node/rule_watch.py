"""Notices rules that set no limit, so that a slip in the config is not lost in silence."""

import asyncio
from collections.abc import Callable

from pydantic import BaseModel, Field

from gpuwarden.discovery.rulebook import Rulebook
from gpuwarden.discovery.slurm import Job, job_of
from gpuwarden.discovery.unused import UnusedRule, flaw_of, label, summaries
from gpuwarden.node.services import Services

CHECKS_BEFORE_TELLING = 3  # By then processes have been placed afresh, and containers named.
RULES_AT_A_TIME = 20
NO_JOB_ID = (
    "its Slurm job's id cannot be read, since the job's cgroup shows no slurmstepd of root's; "
    "until it can, rules by job id do not apply, and nothing is killed for its memory"
)


class RulesView(BaseModel):
    unused: list[UnusedRule] = Field(
        description="Rules that have not applied since the config was read"
    )


class RuleWatch:
    def __init__(self, services: Services, on_change: Callable[[str], None]) -> None:
        self._services, self._on_change = services, on_change
        self._rulebook = Rulebook(())
        self._checks, self._revision = 0, -1
        self._beaten: dict[int, int] = {}  # by which rule
        self._used: set[int] = set()
        self._jobs: dict[str, Job] = {}  # by tenant

    async def check(self) -> None:
        """To be called every second, and before tenants that have ended are forgotten."""
        self._follow_slurm()
        self._note_uses()
        self._checks += 1
        if self._checks == CHECKS_BEFORE_TELLING:
            for fact, remedy in summaries((await self.view()).unused):
                self._services.events.record("rule_unused", f"{fact}; {remedy}")

    async def view(self) -> RulesView:
        self._note_uses()
        rulebook, used, beaten = self._rulebook, self._used, self._beaten
        unused = self._unused_gpu_rules()
        for count, number in enumerate(sorted(set(range(len(rulebook.rules))) - used)):
            if count % RULES_AT_A_TIME == 0:
                await asyncio.sleep(0)  # Thousands at once would hold up the cards' loops.
            flaw = flaw_of(rulebook, number, self._services.registry.holds_agent)
            lost = f"{label(rulebook, beaten[number])} came first" if number in beaten else None
            name = label(rulebook, number)
            unused.append(UnusedRule(rule=name, can_apply=not flaw, reason=flaw or lost))
        return RulesView(unused=unused)

    def _unused_gpu_rules(self) -> list[UnusedRule]:
        sharing = self._services.sharing
        rules = dict(enumerate(sharing.gpu_rules))
        used = {
            next((n for n, rule in rules.items() if rule.covers(card.index, card.uuid)), None)
            for card in sharing.cards.values()
        }
        reason = "no GPU of this node has that index or UUID, or an earlier rule took it"
        return [
            UnusedRule(rule=f"gpu[{number}]", can_apply=False, reason=reason)
            for number in rules
            if number not in used
        ]

    def _note_uses(self) -> None:
        registry = self._services.registry
        if (rulebook := registry.operator.rulebook) is not self._rulebook:
            self._rulebook, self._checks, self._used, self._beaten = rulebook, 0, set(), {}
        changed, self._revision = registry.changed_since(self._revision), registry.revision
        for tenant in map(registry.tenants.__getitem__, reversed(changed)):
            if not registry.is_protected(tenant) and (found := registry.operator.covering(tenant)):
                self._used.add(found[0])
                self._beaten |= dict.fromkeys(found[1:], found[0])

    def _follow_slurm(self) -> None:
        """A job's id may be read only after its tenant was given a name and limits."""
        registry, before = self._services.registry, self._jobs
        found = ((each.id, job_of(each.cgroup or "")) for each in registry.tenants.values())
        self._jobs = {tenant_id: job for tenant_id, job in found if job and job.sluid}
        for tenant_id, _ in self._jobs.items() - before.items():
            tenant = registry.refresh(tenant_id)
            self._on_change(tenant_id)
            if registry.operator.awaits_job_id(tenant):
                self._services.events.record("limit_unreadable", NO_JOB_ID, tenant)
