"""What comes out of a control step. Shares are fractions, and times are seconds."""

from collections.abc import Mapping
from dataclasses import field
from enum import StrEnum

from gpuwarden.model.gpu import InstanceIds
from gpuwarden.model.record import record


class Mode(StrEnum):
    NONE = "none"
    GATE = "gate"
    PAUSE = "pause"


class Finding(StrEnum):
    """Why a tenant is treated as it is, where the mode alone does not say."""

    NO_SHIM = "no_shim"
    NO_FENCES = "no_fences"  # the driver refused them
    EVADES_GATE = "evades_gate"
    EVADES_SIGNALS = "evades_signals"
    BUSY_WHILE_STOPPED = "busy_while_stopped"
    ENDLESS_KERNEL = "endless_kernel"
    CROWDED_OUT = "crowded_out"
    PRIORITY_UNMET = "priority_unmet"  # a busy neighbour takes no part, and so does not give way
    NO_SAMPLES = "no_samples"
    OWN_ACCOUNTING = "own_accounting"  # under MPS, where only its shim can tell its usage
    GIVES_WAY = "gives_way"  # it has lately waited for a tenant of higher priority
    CANNOT_GIVE_WAY = "cannot_give_way"  # a higher tenant is there, but one of the two has no gate


@record
class Pause:
    duty: float  # the part of the time for which its processes run
    period: float
    limit: float  # the most that the scheduler should set aside for it
    turn: float = 1.0  # the part of the time for which it holds the card, at its target
    rest: float = 0.0  # how long the card is left to it after each turn, as a multiple of that


@record
class Decision:
    mode: Mode
    usage: float | None
    target: float | None = None  # what it may use now, which can move with the neighbours' wants
    throttled: bool = False
    findings: frozenset[Finding] = frozenset()
    pid_terms: tuple[float, float, float] = (0.0, 0.0, 0.0)
    scales: tuple[float, float] = (
        1.0,
        1.0,
    )  # of the dense and sparse time that its gate is charged
    pause: Pause | None = None
    instance: InstanceIds | None = None  # under MIG, where it competes, if that is one place
    group_size: int = 1  # how many tenants there share its owner's budget
    budget: float | None = None  # what its owner may use now, if that is what holds it back


@record
class Spent:
    """Seconds, in the window that a step has just learnt from."""

    on_gpu: float
    throttled: float


@record
class Plan:
    is_scheduled: bool = False  # there is a limit on time, or a person has a neighbour
    busy: float | None = None
    decisions: Mapping[str, Decision] = field(default_factory=dict)
    spent: Mapping[str, Spent] = field(default_factory=dict)
    people: frozenset[int] = frozenset()  # the uids of the groups that have lately been here
