from gpuwarden.discovery.parts import divided
from gpuwarden.discovery.registry import ANY_CARD
from gpuwarden.model.limits import Limits
from gpuwarden.model.precedence import resolve


def test_nobody_is_killed_for_a_cap_that_another_persons_arrival_divided():
    layers = [("config", Limits(cores=60, memory="20Gi", on_overrun="kill"))]
    limits = resolve(divided(layers, 2), ANY_CARD)
    assert (limits.cores, limits.memory_cap(80 << 30), limits.on_overrun) == (30, 10 << 30, "warn")
