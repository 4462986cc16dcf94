"""Whose budget of memory and cards each tenant is under, and which cards each person is on."""

from collections.abc import Mapping

from gpuwarden.control.cards_held import Stay
from gpuwarden.discovery.registry import Registry
from gpuwarden.host import users
from gpuwarden.host.procfs import Process
from gpuwarden.model.owner import Owner
from gpuwarden.model.record import record
from gpuwarden.model.units import Size
from gpuwarden.node.holders import Holders


@record
class MemoryBudget:
    owner: Owner
    memory: Size | None
    max_gpus: int | None
    is_provisional: bool = False  # another rule may turn out to be theirs

    def cap(self, card_bytes: int | None) -> int | None:
        return self.memory.on_card(card_bytes) if self.memory else None

    def cards_in_words(self) -> str:
        return f"{self.owner.name}'s budget of {self.max_gpus} GPU{'s' * (self.max_gpus != 1)}"


class Budgets:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._revision: int | None = None
        self._by_tenant: dict[str, MemoryBudget] = {}
        self.stays: dict[int, dict[str, Stay[Process]]] = {}  # by GPU index, and then by person

    @property
    def by_tenant(self) -> Mapping[str, MemoryBudget]:
        registry = self._registry
        if self._revision != registry.revision:
            owners = {
                tenant.id: tenant.owner
                for tenant in registry.tenants.values()
                if tenant.owner and not registry.is_protected(tenant)
            }
            people = {owner.key: owner for owner in owners.values()}
            # First, since an answer may come in between.
            unknown = {key for key, owner in people.items() if self.awaits_account(owner)}
            budgets = {
                key: MemoryBudget(owner, budget.memory, budget.max_gpus, key in unknown)
                for key, owner in people.items()
                if (budget := registry.budget(owner))
                and (budget.memory or budget.max_gpus is not None)
            }
            self._by_tenant = {t: budgets[o.key] for t, o in owners.items() if o.key in budgets}
            self._revision = registry.revision
        return self._by_tenant

    def awaits_account(self, owner: Owner) -> bool:
        """Whether their budget depends on a name or groups that are not known yet."""
        uid, has_rules = owner.uid, bool(self._registry.operator.people.rules)
        if not (uid and has_rules):
            return False
        return users.accounts.get(uid) is None and not users.accounts.is_answered(uid)

    def cards_over(self, owner: Owner, max_gpus: int | None) -> int:
        """By NVML, whatever their shims say."""
        count = sum(owner.key in stays for stays in self.stays.values())
        return 0 if max_gpus is None else max(count - max_gpus, 0)

    def by_person(self, holders: Holders) -> dict[str, Holders]:
        """An MPS server's memory serves its clients, and counts against nobody."""
        people: dict[str, Holders] = {}
        budgets = self.by_tenant
        for name in holders.keys() & budgets.keys():
            if held := [holder for holder in holders[name] if not holder.untouchable]:
                people.setdefault(budgets[name].owner.key, {})[name] = held
        return people
