"""A model of the card for the control step, with no clock and no processes."""

from dataclasses import astuple, replace

from gpuwarden.control.state import State
from gpuwarden.control.step import step
from gpuwarden.control.tuning import Tuning
from gpuwarden.model.entitlement import Entitlement
from gpuwarden.model.plan import Decision
from gpuwarden.model.sample import Counters, Presence, Sample, Window

TICK = 0.2
PIDS = {"a": 1, "b": 2, "c": 3}
BUSY = Counters(dense=1.0, open=1.0)
NO_LIMIT = Entitlement(has_limits=False)


def gated(name: str, entitlement: Entitlement, **more) -> Presence:
    return Presence(entitlement, gated=frozenset({PIDS[name]}), counters=Counters(), **more)


def shimless(name: str, entitlement: Entitlement, **more) -> Presence:
    return Presence(entitlement, ungated=frozenset({PIDS[name]}), **more)


def backlogged(rate: float, kind: str = "dense") -> Counters:
    """Of a tenant that always has work, and whose gate is open for that part of the time."""
    return Counters(**{kind: rate}, held=1 - rate, open=rate)


def duty_of(decision: Decision) -> float:
    return decision.pause.duty if decision.pause else 1.0


class Card:
    """Feeds each plan's outcome back as the next sample."""

    def __init__(self, **tenants: Presence) -> None:
        self.tenants, self.state, self.now = tenants, State(), 0.0
        self.tick(None)

    def tick(self, busy: dict[int, float] | None, **rates: Counters) -> Decision:
        for name, rate in rates.items():
            pairs = zip(astuple(self.tenants[name].counters), astuple(rate), strict=True)
            self.change(name, counters=Counters(*(old + new * TICK for old, new in pairs)))
        self.now += TICK
        window = None if busy is None else Window(TICK, busy)
        self.state, self.plan = step(self.state, Sample(self.now, window, self.tenants), Tuning())
        return self.plan.decisions["a"]

    def change(self, name: str, **changes) -> None:
        self.tenants[name] = replace(self.tenants[name], **changes)

    def gate_rate(self, name: str = "a", kind: str = "dense") -> float:
        """What the scheduler lets a busy tenant run up, before scaling, if it has room."""
        scale = self.plan.decisions[name].scales[kind == "sparse"]
        return min(self.tenants[name].entitlement.most / scale, 1.0)

    def run_gated(self, density: float, ticks: int, kind: str = "dense") -> float:
        """`density` is the true GPU time in each second that the scheduler counts."""
        for _ in range(ticks):
            rate = self.gate_rate(kind=kind)
            self.tick({1: rate * density}, a=backlogged(rate, kind))
        return self.gate_rate(kind=kind)

    def run_paused(self, need: float, ticks: int) -> float:
        for _ in range(ticks):
            self.tick({1: duty_of(self.plan.decisions["a"]) * need})
        return duty_of(self.plan.decisions["a"])
