"""Whether a card's next step can be put off for two samples without breaking a promise."""

from gpuwarden.control.state import State
from gpuwarden.control.usage import Basis
from gpuwarden.model.plan import Mode, Plan


def can_wait(state: State, plan: Plan) -> bool:
    """A lone pause would swing, and an idle tenant that woke would run up seconds of debt."""
    modes = (decision.mode for decision in plan.decisions.values())
    return not (state.basis is Basis.ALONE and Mode.PAUSE in modes)
