"""How the time of a card is laid out around the turns of paused tenants."""

from collections.abc import Iterable

from gpuwarden.control.state import TenantState
from gpuwarden.control.trust import MARGIN
from gpuwarden.model.plan import Mode


def turn_of(duty: float, target: float) -> float:
    """A paused tenant's turn outlasts its run, so that its queue can drain in it.

    But it shrinks with the duty: NVML names the tenant all through it, and must show a trim.
    """
    return min((duty + target) / 2, target)


def room_for(at_work: Iterable[tuple[TenantState, Mode]]) -> float:
    """How many times over these tenants fit in the card.

    Time that nobody may use is spread evenly after paused tenants' turns. Their queues drain in it.
    And since NVML names whoever ran last, none of them is then named too often.
    """
    both = [(t.target, _span(t, t.target, mode)) for t, mode in at_work if t.target]
    if len(both) < 2 or sum(target for target, _ in both) > 1 - MARGIN:
        return 1.0
    return 1 / sum(span for _, span in both)


def rest_after(duty: float, target: float, room: float) -> float:
    """How long others are kept off the card after its turn, as a multiple of that."""
    return room * max(duty / turn_of(duty, target), 1.0) - 1 if room > 1 else 0.0


def _span(tenant: TenantState, target: float, mode: Mode) -> float:
    """The part of the time for which it has the card."""
    if mode is not Mode.PAUSE:
        return target
    return max(duty := tenant.pause.duty(target), turn_of(duty, target))
