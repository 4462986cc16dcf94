"""What each tenant used, going by how long it was let run, on a card where all are paused.

NVML credits each sample to one process, by chance. A duty that follows those credits wanders by
many points. So the duties divide the card's total whenever they add up to it, as the gates'
counters do, and the credits only correct that slowly.
"""

from collections.abc import Mapping
from dataclasses import field

from gpuwarden.control.loops import PauseLoop
from gpuwarden.control.pid import clamp
from gpuwarden.control.trust import TOLERATED_EXCESS
from gpuwarden.control.usage import COUNTERS_TOLERANCE, NEGLIGIBLE, SMOOTHING_SECONDS, smoothed
from gpuwarden.model.record import record

# GPU-seconds of credits over a share that chance hardly ever gives. On a full card they are the
# first sign that one tenant's queue runs on into another's turn.
BEYOND_CHANCE = TOLERATED_EXCESS / 3
# So much of a full card goes on switching. Longer duties would not win it back, but only overlap.
SWITCHING_LOSS = 0.03


@record
class Paused:
    loop: PauseLoop
    target: float
    excess: float

    @property
    def duty(self) -> float:
        return self.loop.duty(self.target)

    @property
    def keeps_to_its_turns(self) -> bool:
        return abs(self.loop.overrun) < COUNTERS_TOLERANCE and self.excess < BEYOND_CHANCE


@record
class TurnUsage:
    missed: float = 0.0  # the recent mean of the busy time that the duties do not explain
    usage: Mapping[str, float] = field(default_factory=dict)  # of those whose work they show

    def updated(
        self, paused: Mapping[str, Paused], busy: float, seconds: float, *, is_full: bool
    ) -> "TurnUsage":
        duties = {name: each.duty for name, each in paused.items()}
        if 1 in duties.values():  # One that runs freely may use any part of its time.
            return TurnUsage()
        missed = smoothed(self.missed, busy - sum(duties.values()), seconds, SMOOTHING_SECONDS)
        parts = {name: max(duties[name] + each.loop.overrun, 0.0) for name, each in paused.items()}
        whole = sum(parts.values())
        adds_up = abs(missed) < COUNTERS_TOLERANCE and whole > NEGLIGIBLE
        if not (adds_up and all(each.keeps_to_its_turns for each in paused.values())):
            return TurnUsage(missed)
        total = busy + clamp(-missed, 0.0, SWITCHING_LOSS) * is_full
        # One with a small duty may be idle, and be all that is missing from the total.
        lacking = sum(each.loop.overrun for each in paused.values()) - missed
        at_work = (name for name, part in parts.items() if part / 2 > lacking)
        return TurnUsage(missed, {name: total * parts[name] / whole for name in at_work})
