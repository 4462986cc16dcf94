"""What the broker shows of itself, and that as the API reports it. Sizes are bytes."""

from collections.abc import Iterable

from gpuwarden.model.limits import EffectiveLimits
from gpuwarden.model.record import record
from gpuwarden.model.swap import Obstacle, Wait
from gpuwarden.node.views import ResidencyView, SwapSpaceView, SwapView


@record
class TenantSwap:
    """One tenant on one GPU. Wake-ups are of whole processes, and so the same on each of theirs."""

    resident: int
    swapped: int
    unmovable: int
    host: int
    waits_for: Wait | None
    wakes: int
    wake_seconds: float
    last_wake_seconds: float | None
    obstacle: Obstacle | None
    suspended: bool


@record
class NodeSwap:
    used: int
    allowed: int


def _takes_part(swap: TenantSwap, limits: EffectiveLimits) -> bool:
    """Memory that left stays on the host after swap is turned off, until the next call."""
    return bool(limits.swap or swap.suspended or swap.swapped or swap.host)


def _unmovable(swap: TenantSwap, limits: EffectiveLimits) -> int:
    """Its shim says what it could move, whether or not the broker would ask it to."""
    may_move = (limits.swap or swap.suspended) and not swap.obstacle
    return swap.unmovable if may_move else swap.resident


def swap_view(swap: TenantSwap, limits: EffectiveLimits) -> SwapView | None:
    if not _takes_part(swap, limits):
        return None
    return SwapView(
        resident_bytes=swap.resident,
        swapped_bytes=swap.swapped,
        unmovable_bytes=_unmovable(swap, limits),
        host_bytes=swap.host,
        wakes=swap.wakes,
        wake_seconds=swap.wake_seconds,
        last_wake_seconds=swap.last_wake_seconds,
        obstacle=swap.obstacle,
    )


def gpu_swap_view(tenants: Iterable[tuple[TenantSwap, EffectiveLimits]]) -> ResidencyView | None:
    tenants = list(tenants)
    if not any(_takes_part(*each) for each in tenants):
        return None
    return ResidencyView(
        resident_bytes=sum(swap.resident for swap, _ in tenants),
        swapped_bytes=sum(swap.swapped for swap, _ in tenants),
        unmovable_bytes=sum(_unmovable(*each) for each in tenants),
    )


def swap_space_view(node: NodeSwap) -> SwapSpaceView:
    return SwapSpaceView(used_bytes=node.used, allowed_bytes=node.allowed)
