"""Which limits a user may ask for. Operators may ask for any."""

from collections.abc import Sequence

from gpuwarden.errors import ForbiddenError
from gpuwarden.model.booking import Booking
from gpuwarden.model.budget import Budget
from gpuwarden.model.entitlement import Policy
from gpuwarden.model.keys import KEYS
from gpuwarden.model.limits import Limits
from gpuwarden.model.owner import Owner
from gpuwarden.model.tenant import Tenant
from gpuwarden.node.caller import Caller
from gpuwarden.node.services import Services

# Each key, and the operator's keys that it may not be above.
_BOUNDED_BY = {
    "cores": ("cores", "ceiling"),
    "ceiling": ("ceiling",),
    "memory": ("memory",),
    "memory_request": ("memory_request", "memory"),
    "weight": ("weight",),
    "priority": ("priority",),
}
_AMONG_OWN_TENANTS = {"weight", "priority"}  # So a budget's do not bound them.


def check_user_limits(caller: Caller, limits: Limits, services: Services) -> None:
    """Refuses a user the operator's keys, and more than their budget or [default] allows."""
    if caller.role == "operator" or not (given := limits.given()):
        return
    for key in given:
        if not KEYS[key].tenant_may_set:
            raise ForbiddenError(f"only an operator may set {key}; leave it out")
    if limits.policy not in (None, Policy.STRICT):  # It would undo a share that is set later.
        raise ForbiddenError(f"only an operator may set policy {limits.policy}; leave it out")
    if (budget := services.registry.budget(caller.owner)) is None:
        raise ForbiddenError(
            "a system account has no budget to set limits from; ask an operator to set them"
        )
    _refuse_above(limits, budget.for_each_tenant, "your budget", set())
    check_budget(caller.owner, limits, services)
    default, sizes = services.registry.default, _card_sizes(services, None)
    _refuse_above(limits, default, "the operator's default", sizes)
    _refuse_pinning(limits, [default, budget])


def check_budget(owner: Owner | None, limits: Limits, services: Services) -> None:
    """The budget holds on every card anyway, so a size need fit it on only one."""
    if (budget := services.registry.budget(owner)) is None:
        return
    if budget.max_gpus == 0:
        raise ForbiddenError("your budget allows no GPU (max_gpus is 0); ask the operator")
    sizes = _card_sizes(services, None)
    for key in sorted(_BOUNDED_BY.keys() - _AMONG_OWN_TENANTS):
        for bound in _BOUNDED_BY[key]:
            if sizes and all(_is_above(key, limits, bound, budget, {size}) for size in sizes):
                raise ForbiddenError(
                    f"{key} {getattr(limits, key)} is over your budget of "
                    f"{getattr(budget, bound)}; ask for less"
                )


def check_user_change(tenant: Tenant, patch: Limits, gpu: str | None, services: Services) -> None:
    """A container's limits count as an operator's, since a hub or a scheduler may have set them."""
    registry, sizes = services.registry, _card_sizes(services, gpu)
    for each in [gpu] if gpu else [None, *tenant.gpus_with_own_limits]:
        is_stronger, layers = False, registry.operator.layers(tenant, each)
        for source, limits in layers:
            if source == "owner":
                is_stronger = True
            elif limits is None:
                raise ForbiddenError(f"the limits of {tenant.name!r} are not known yet; try again")
            elif is_stronger and (keys := sorted(limits.given().keys() & patch.given().keys())):
                raise ForbiddenError(
                    f"an operator has set {' and '.join(keys)} of {tenant.name!r}; ask them"
                )
            elif source != "run":
                whose = "its container" if source == "container" else "the operator's limit"
                _refuse_above(patch, limits, whose, sizes)
        _refuse_pinning(patch, [it for source, it in layers if it and source != "owner"])


def check_user_bookings(old: Tenant | None, new: Tenant, services: Services) -> None:
    _check_cards(old, new, services)
    _check_requests(old, new, services)


def _check_cards(old: Tenant | None, new: Tenant, services: Services) -> None:
    """A booking keeps others off a card, whether or not its owner may ever use that card."""
    registry, sharing = services.registry, services.sharing
    budget = registry.budget(new.owner)
    if new.owner is None or budget is None or budget.max_gpus is None:
        return
    places = [place for card in sharing.cards.values() for place in card.places]

    def booked(*tenants: Tenant | None) -> set[int]:
        return {
            place.index
            for tenant in filter(None, tenants)
            for place in places
            if sharing.counts_on(place, tenant)
            and (
                (tenant.run and tenant.run.picked)
                or Booking.of(registry.limits_if(tenant, place.uuid), place.memory_total)
                != Booking(1)
            )
        }

    key = new.owner.key
    own = (t for t in registry.tenants.values() if t.owner and t.owner.key == key)
    rest = booked(*(tenant for tenant in own if tenant.id != new.id))
    before, after = rest | booked(old), rest | booked(new)
    if after - before and len(after) > budget.max_gpus:
        raise ForbiddenError(
            f"you would have bookings on GPUs {', '.join(map(str, sorted(after)))}, and your "
            f"max_gpus is {budget.max_gpus}; name fewer in CUDA_VISIBLE_DEVICES, or use --gpus"
        )


def _check_requests(old: Tenant | None, new: Tenant, services: Services) -> None:
    """Memory that is requested is kept from others, so a person's requests are added up."""
    registry, sharing = services.registry, services.sharing
    budget = registry.budget(new.owner) or Budget()
    if new.owner is None or (most := budget.memory_request or budget.memory) is None:
        return
    key = new.owner.key
    rest = [t for t in registry.tenants.values() if t.owner and t.owner.key == key]
    places = [place for card in sharing.cards.values() for place in card.places]
    for place in [place for place in places if sharing.counts_on(place, new)] or places:
        beside = (t for t in rest if t.id != new.id and sharing.counts_on(place, t))
        had, wanted, *others = (
            registry.limits_if(t, place.uuid).requested(place.memory_total) if t else 0
            for t in (old, new, *beside)
        )
        if wanted > had and wanted + sum(others) > (most.on_card(place.memory_total) or 0):
            raise ForbiddenError(
                f"your memory requests on {place.label} would pass your budget of {most}; "
                "ask for less"
            )


def _card_sizes(services: Services, gpu: str | None) -> set[int]:
    cards = (card for card in services.sharing.cards.values() if gpu in (None, card.uuid))
    return {place.memory_total for card in cards for place in card.places if place.memory_total}


def _is_above(key: str, asked: Limits, bound: str, most: Limits, sizes: set[int]) -> bool:
    value, limit = getattr(asked, key), getattr(most, bound)
    if value is None or limit is None:
        return False
    if key == "priority":
        return bool(value.rank > limit.rank)
    if isinstance(value, int):
        return bool(value > limit)
    if value.is_percent == limit.is_percent:
        return bool(value.amount > limit.amount)
    return not sizes or any(value.on_card(size) > limit.on_card(size) for size in sizes)


def _refuse_pinning(asked: Limits, layers: Sequence[Limits]) -> None:
    """`layers` go from the weakest to the strongest. A request in one bounds the user's."""
    if next((each.on_idle for each in reversed(layers) if each.on_idle), None) != "swap":
        return
    if asked.swap is False:
        raise ForbiddenError("on_idle turns swap on, and only an operator may turn it off")
    if asked.memory_request and not any(each.memory_request for each in layers):
        raise ForbiddenError(
            "a memory_request would keep idle memory on the card, and on_idle is swap; "
            "leave it out, or ask an operator"
        )


def _refuse_above(asked: Limits, most: Limits, whose: str, sizes: set[int]) -> None:
    if asked.swap is False and most.swap:
        raise ForbiddenError(f"{whose} turns swap on, and only an operator may turn it off")
    for key in sorted(_BOUNDED_BY):
        for bound in _BOUNDED_BY[key]:
            if _is_above(key, asked, bound, most, sizes):
                raise ForbiddenError(
                    f"{key} {getattr(asked, key)} is over {whose} "
                    f"({bound} {getattr(most, bound)}); ask for less"
                )
