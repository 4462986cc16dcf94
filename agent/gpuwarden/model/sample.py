"""What goes into a control step. Shares are fractions; times are seconds."""

from collections.abc import Mapping

from gpuwarden.model.entitlement import Entitlement
from gpuwarden.model.record import record


@record
class Window:
    """NVML's samples since the last window: the device's busy fraction, by the pid credited."""

    seconds: float
    busy: Mapping[int, float]


@record
class Counters:
    """What the scheduler made of a tenant's gate: totals when read, or rates once differenced.

    The tenant can forge what they come from.
    """

    dense: float = 0.0  # GPU time that was seen on the card
    sparse: float = 0.0  # and that was estimated from launches
    held: float = 0.0
    yielded: float = 0.0  # the part of `held` that was for a higher priority
    open: float = 0.0
    unfenced: float = 0.0  # launches for which the driver gave no fence
    running: float = 0.0  # with a batch on the card, however many shared it

    @property
    def charged(self) -> float:
        return self.dense + self.sparse


@record
class Presence:
    """One tenant on one GPU."""

    entitlement: Entitlement
    gated: frozenset[int] = frozenset()
    ungated: frozenset[int] = frozenset()
    counters: Counters | None = None
    is_stuck: bool = False  # one of its batches has been on the card for over a second
    uncredited: bool = False  # NVML never names its processes in a sample, as under MPS
    is_swapped: bool = False  # so it can do no work, whatever its share
    is_moving: bool = False  # to or from the host, by copies that pass no gate


@record
class Sample:
    now: float
    window: Window | None
    tenants: Mapping[str, Presence]
    mps_servers: frozenset[int] = frozenset()
    turn_seconds: float | None = None  # the quantum, if the operator has set one
    sampler_period: float | None = None  # NVML's, as learnt from its stamps


MOST_BYTES = 1 << 48


@record
class ProcessSlot:
    """One process's own figures for one GPU, as in gw_process_slot. A tenant can forge them."""

    raised: int = 0
    lowered: int = 0
    pending: int = 0
    settled: int = 0
    shrinkable: int = 0
    managed: int = 0
    has_context: bool = False
