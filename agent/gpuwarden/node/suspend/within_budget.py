"""Whether a checkpointed tenant fits its owner's budget again. No shim sees a restore."""

from collections import Counter
from collections.abc import Mapping, Sequence

from gpuwarden.node.card import Card
from gpuwarden.node.services import Services
from gpuwarden.node.stored.suspensions import Suspension
from gpuwarden.text import mebibytes


def why_beyond_budget(
    services: Services, cards: Sequence[Card], records: Mapping[str, Suspension], tenant_id: str
) -> str | None:
    """Only if the owner's other tenants are in the way, so that they can always make room."""
    budgets = services.budgets.by_tenant
    if services.dry_run or (budget := budgets.get(tenant_id)) is None:
        return None
    siblings = {n for n, b in budgets.items() if b.owner.key == budget.owner.key} - {tenant_id}
    returning = [r for n, r in records.items() if n in siblings and r.phase == "resuming"]
    own, others = Counter[int](), Counter[int]()
    for card in cards:
        uuid = card.identity.uuid if card.identity else ""
        own[card.index] = sum(s.get(uuid, 0) for s in records[tenant_id].by("checkpoint").values())
        held = {
            holder.process: holder.charged or 1
            for name in siblings
            for holder in card.last_seen.get(name, ())
            if not holder.untouchable and holder.process.is_alive()
        }
        for record in returning:
            held |= {
                p: sizes[uuid] for p, sizes in record.by("checkpoint").items() if uuid in sizes
            }
        others[card.index] = sum(held.values())
        need, taken, cap = own[card.index], others[card.index], budget.cap(card.memory_total)
        if cap and need and taken and need + taken > cap:
            return (
                f"it needs {mebibytes(need)} on GPU {card.index}, where your other tenants hold "
                f"{mebibytes(taken)} of your budget of {mebibytes(cap)}"
            )
    most = budget.max_gpus
    if most is not None and len(own + others) > max(most, len(+own), len(+others)):
        return f"with your other tenants it would be beyond {budget.cards_in_words()}"
    return None
