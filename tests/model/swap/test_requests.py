"""A request is never swapped out."""

from gpuwarden.control.swap.holdings import Budget, could_leave, holding_of
from gpuwarden.control.swap.orders import Followed
from gpuwarden.control.swap.state import State
from gpuwarden.model.swap import HOST, SWAP_SPACE, Claim, Part, Party, Scene

GIB = 1 << 30


def can_leave(claimed: int, shown: int) -> int:
    part = Part(claimed=claimed * GIB, shown=shown * GIB, movable=30 * GIB)
    claim = Claim({0: part}, swap=True, request=40 * GIB)
    scene = Scene(0.0, {0: 80 * GIB}, {"a": Party({0: claim})}, 80 * GIB, {})
    holding = holding_of(("a", 0), State(), scene, Followed(1.0, {}))
    return could_leave([holding], Budget({SWAP_SPACE: 80 * GIB, HOST: 80 * GIB})) // GIB


def test_what_nvml_still_shows_after_a_move_is_not_taken_again():
    assert can_leave(claimed=48, shown=48) == 8
    assert can_leave(claimed=40, shown=48) == 0
