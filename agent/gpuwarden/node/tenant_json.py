"""A tenant's view as JSON, for lists. Only what it does on the cards is written out each time.

The rest is kept for as long as the tenant's limits are, and the registry makes new limits, on every
GPU at once, after any change to them.
"""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

from gpuwarden.model.limits import EffectiveLimits
from gpuwarden.model.tenant import Tenant
from gpuwarden.node.card import Card
from gpuwarden.node.report import Holdup, head_view, limits_view, usage_views
from gpuwarden.node.services import Services
from gpuwarden.node.views import UsageView

_heads: WeakKeyDictionary[EffectiveLimits, tuple[Tenant, Holdup, str]] = WeakKeyDictionary()
_limits: WeakKeyDictionary[EffectiveLimits, str] = WeakKeyDictionary()


def tenant_json(tenant: Tenant, holdup: Holdup, cards: Sequence[Card], services: Services) -> str:
    limits = services.registry.limits(tenant.id, None)
    head = _heads.get(limits)
    if head is None or head[0] is not tenant or head[1] != holdup:
        text = head_view(tenant, holdup, services, []).model_dump_json(exclude={"gpus"})
        head = _heads[limits] = tenant, holdup, text
    uses = [
        _usage_json(view, services.registry.limits(tenant.id, view.uuid))
        for view in usage_views(tenant, cards, services)
    ]
    return _with(head[2], "gpus", f"[{','.join(uses)}]")


def _usage_json(view: UsageView, limits: EffectiveLimits) -> str:
    if (text := _limits.get(limits)) is None:
        text = _limits[limits] = limits_view(limits).model_dump_json()
    return _with(view.model_dump_json(exclude={"limits"}), "limits", text)


def _with(an_object: str, key: str, value: str) -> str:
    return f'{an_object[:-1]},"{key}":{value}}}'
