"""Each person's budget, and what they use of it on each card."""

from collections.abc import Sequence

from gpuwarden.model.budget_view import BudgetUseView, BudgetView
from gpuwarden.model.owner import Owner
from gpuwarden.model.units import total_memory, written
from gpuwarden.node.card import Card
from gpuwarden.node.services import Services


def budget_views(
    cards: Sequence[Card], services: Services, also: Owner | None = None
) -> list[BudgetView]:
    """Of everyone who has a tenant, and of `also`. The caller decides who may see which."""
    registry = services.registry
    people, tenants = {also.key: also} if also else {}, dict[str, set[str]]()
    for tenant in registry.tenants.values():
        if tenant.owner and not registry.is_protected(tenant):
            people[tenant.owner.key] = tenant.owner
            tenants.setdefault(tenant.owner.key, set()).add(tenant.id)
    return [
        BudgetView(
            owner=owner,
            limits={key: written(value) for key, value in budget.given().items()},
            gpus=[
                _use(card, services, owner, names)
                for card in cards
                if (names := tenants.get(owner.key, set()) & card.last_seen.keys())
            ],
            gpus_over=services.budgets.cards_over(owner, budget.max_gpus),
        )
        for owner in sorted(people.values(), key=lambda owner: owner.name)
        if (budget := registry.budget(owner))
    ]


def _use(card: Card, services: Services, owner: Owner, names: set[str]) -> BudgetUseView:
    uuid = card.identity.uuid if card.identity else None
    budget = services.budgets.by_tenant.get(next(iter(names)))
    sizes = [
        card.memory_accounts.memory_of(
            name,
            [holder for holder in card.last_seen[name] if not holder.untouchable],
            services.registry.limits(name, uuid),
        )
        for name in names
    ]
    usages = [each.usage for name in names if (each := card.plan.decisions.get(name))]
    known = [usage for usage in usages if usage is not None]
    return BudgetUseView(
        index=card.index,
        tenants=len(names),
        usage=round(sum(known) * 100, 1) if len(known) == len(names) else None,
        memory_bytes=None if card.reading.processes is None else total_memory(sizes),
        memory_limit_bytes=budget.cap(card.memory_total) if budget else None,
        memory_draining_from_bytes=(
            card.guard.watch.people.draining_from(owner.key) if card.guard else None
        ),
    )
