"""The terms that a tenant's limits come to on a card with given settings."""

from functools import lru_cache

from gpuwarden.control.terms import Priority, Sharing, Terms
from gpuwarden.tenants.gpu_settings import EffectiveGpuSettings
from gpuwarden.tenants.limits import MOST_CACHED, EffectiveLimits

WATCHED_ONLY = Terms(sharing=Sharing.OFF, has_limits=False)


def _sharing(limits: EffectiveLimits, card: EffectiveGpuSettings) -> Sharing:
    # An image's variable must not lift a slice, nor gate a card that the operator left ungated.
    asks_to_borrow = limits.policy is Sharing.ELASTIC and limits.sources["policy"] == "container"
    if asks_to_borrow and (card.policy is Sharing.OFF or card.slice is not None):
        return limits.default_policy or card.policy
    return limits.policy or card.policy


@lru_cache(maxsize=MOST_CACHED)
def terms_on(card: EffectiveGpuSettings, limits: EffectiveLimits) -> Terms:
    share = limits.share
    ceiling = None if limits.ceiling in (None, 100) else limits.ceiling / 100
    if card.slice is not None:
        share = min(card.slice, share or 1, ceiling or 1)
    given = (share, limits.memory, limits.weight, limits.ceiling, limits.priority)
    return Terms(
        share=None if share == 1 else share,
        sharing=_sharing(limits, card),
        weight=limits.weight,
        ceiling=ceiling,
        priority=limits.priority or Priority.NORMAL,
        has_limits=any(limit is not None for limit in given),
    )
