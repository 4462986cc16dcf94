"""What the broker shows of itself. Sizes are bytes."""

from gpuwarden.model.record import record
from gpuwarden.model.swap import Obstacle, Wait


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
