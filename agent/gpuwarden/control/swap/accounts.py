"""Notes who works and who waits."""

import math
from collections.abc import Collection

from gpuwarden.control.swap.holdings import Holding
from gpuwarden.control.swap.state import (
    BACK_AT_ONCE,
    IDLE_AFTER,
    LONGEST_IDLE_AFTER,
    LONGEST_UNHEEDED,
    UNHEEDED_FOR,
    Account,
)
from gpuwarden.model.record import replace
from gpuwarden.model.swap import Party, Scene

FORGIVEN_AFTER = 600.0  # without another grant that was left untaken


def is_waking(party: Party) -> bool:
    return any(part.waking for claim in party.claims.values() for part in claim.parts.values())


def is_restoring(party: Party) -> bool:
    return any(claim.restore_to for claim in party.claims.values())


def updated(
    known: Account | None, party: Party, held: Collection[Holding], scene: Scene, *, has_left: bool
) -> Account:
    now, waking = scene.now, is_waking(party)
    asks = waking or is_restoring(party) or any(holding.wanted for holding in held)
    account = known or Account(party.uses, used_at=now)
    grant, unheeded_until = account.grant, account.unheeded_until
    is_busy = party.uses != account.uses or party.on_gpu or (asks and grant is not None)
    account = replace(account, uses=party.uses, used_at=now if is_busy else account.used_at)
    if has_left:
        is_same_move = now - account.left_at < BACK_AT_ONCE
        before = account.left_before if is_same_move else account.left_at
        out = max((holding.swapped for holding in held), default=0)
        account = replace(account, left_at=now, left_before=before, left_with=out)
    elif waking and account.left_idle:
        factor = 2 if now - account.left_at < BACK_AT_ONCE else 0.5
        idle_after = min(max(account.idle_after * factor, IDLE_AFTER), LONGEST_IDLE_AFTER)
        account = replace(account, idle_after=idle_after, left_idle=False)
    if grant and not is_restoring(party):
        # Its other ranks may not have asked yet.
        expects = any(holding.swapped for holding in held) and not account.is_idle(now)
        if now >= grant.until and asks and sum(h.resident for h in held) <= grant.resident:
            unheeded_until = now + account.unheeded_for
            account = replace(account, unheeded_for=min(2 * account.unheeded_for, LONGEST_UNHEEDED))
        elif now > unheeded_until + FORGIVEN_AFTER:
            account = replace(account, unheeded_for=UNHEEDED_FOR)
        if now >= grant.until or not (asks or expects):
            grant = None
    host = sum(part.host for holding in held for part in holding.claim.parts.values())
    return replace(
        account,
        grant=None if party.suspended else grant,
        unheeded_until=unheeded_until,
        waiting_since=min(account.waiting_since, now) if asks else math.inf,
        has_evicted=account.has_evicted and asks,
        host_bound=host if scene.gathering or known is None else account.host_bound,
    )
