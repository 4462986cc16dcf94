"""The real watch and guard on a virtual clock: who is never ended, and the second check."""

import asyncio
import math
import signal
from collections import Counter
from dataclasses import dataclass, field
from types import SimpleNamespace as Fake

import pytest

from gpuwarden.gpu.nvml import Reading
from gpuwarden.model.gpu_settings import EffectiveGpuSettings
from gpuwarden.model.limits import Limits
from gpuwarden.model.plan import Decision, Mode, Pause, Plan
from gpuwarden.model.precedence import resolve
from gpuwarden.model.record import replace
from gpuwarden.model.sample import Counters, Window
from gpuwarden.model.swap import Wait
from gpuwarden.model.tenant import Tenant
from gpuwarden.node.activity import Activity
from gpuwarden.node.holders import Holder
from gpuwarden.node.idle import reports, watch
from gpuwarden.node.memory import guard

LIMITS = resolve([("config", Limits(idle_after="1m", on_idle="term"))], EffectiveGpuSettings({}))


@dataclass(eq=False)
class Process:
    pid: int = 7
    name: str = "python"
    signals: list = field(default_factory=list)

    def send_signal(self, number):
        self.signals.append(number)


class Bed:
    """One tenant with one process on two cards. Left as it is, it is idle."""

    def __init__(self):
        self.now, self.process, self.events = 0, Process(), Counter()
        self.calls, self.counters, self.wait = 1, None, None
        self.protected = self.suspended = False
        self.during_second_reading, self.second_reading_is_late = lambda: None, False
        self.cards = [self._card(index) for index in range(2)]
        pages = Fake(counters=Fake(calls=lambda _: self.calls))
        self.services = Fake(
            registry=Fake(
                tenants={"t": Tenant(id="t", name="t", cgroup=None)},
                limits=lambda *_: LIMITS,
                is_protected=lambda _: self.protected,
            ),
            shim_server=Fake(slot_tables={"t": Fake(assigned={self.process: 0}, pages=pages)}),
            scheduler=Fake(counters=lambda *_: (self.counters, False)),
            process_table=Fake(is_blind=False),
            events=Fake(record=lambda kind, *_, **__: self.events.update([kind])),
            losses=Fake(of_limits_at=-math.inf),
            dry_run=False,
        )
        self.broker = Fake(waits_for=lambda _: self.wait, unpark=lambda _: None)
        self.suspender = Fake(is_suspended=lambda _: self.suspended)

    def _card(self, index):
        async def read_holders_again():
            self.during_second_reading()
            return card.last_seen, self.now - self.second_reading_is_late

        card = Fake(
            index=index,
            identity=Fake(uuid=str(index)),
            instances=None,
            last_seen={"t": [Holder(self.process, 1 << 30, untouchable=False)]},
            plan=Plan(decisions={"t": Decision(Mode.NONE, 0.0)}),
            window=Window(1, {}),
            more={},
            activity=Activity(),
            read_holders_again=read_holders_again,
        )
        return card

    async def run(self, each_second=lambda: None):
        idle_watch = watch.IdleWatch(self)
        for self.now in range(300):
            each_second()
            for card in self.cards:
                reading = Reading(self.now, {7: 0}, card.window, **card.more)
                card.activity.note(reading, card.last_seen, ())
            await idle_watch.review()


@pytest.fixture
def bed(monkeypatch):
    made = Bed()
    for module in (watch, guard):
        monkeypatch.setattr(module, "time", Fake(monotonic=lambda: made.now))
    monkeypatch.setattr(reports, "tell_owner", lambda *_: asyncio.sleep(0, True))
    return made


def calls(bed):
    bed.calls += 1


def is_under_mps(bed):
    bed.cards[1].last_seen["t"][0] = replace(bed.cards[1].last_seen["t"][0], under_mps=True)


PAUSED = Plan(decisions={"t": Decision(Mode.PAUSE, 0.0, throttled=True, pause=Pause(0, 1, 1))})
NOT_IDLE = {
    "makes calls": calls,
    "works on one card": lambda bed: setattr(bed.cards[1], "window", Window(1, {7: 0.01})),
    "has a card with no samples": lambda bed: setattr(bed.cards[1], "window", None),
    "is on a busy card that names nobody": lambda bed: bed.cards[1].more.update(utilization=100),
    "encodes video": lambda bed: bed.cards[1].more.update(video_pids={7}),
    "has a sick card": lambda bed: setattr(bed.cards[1], "plan", Plan()),
    "is paused": lambda bed: setattr(bed.cards[1], "plan", PAUSED),
    "is held at the gate": lambda bed: setattr(bed, "counters", Counters(held=bed.now)),
    "waits for memory": lambda bed: setattr(bed, "wait", Wait.ROOM),
    "is suspended": lambda bed: setattr(bed, "suspended", True),
    "is under MPS with no shim": lambda bed: (is_under_mps(bed), setattr(bed, "calls", 0)),
}
SPARED = {
    "is under MPS": is_under_mps,
    "is on MIG": lambda bed: setattr(bed.cards[1], "instances", ()),
    "is protected": lambda bed: setattr(bed, "protected", True),
    "has no shim": lambda bed: setattr(bed, "calls", 0),
    "may have lost its limits": lambda bed: setattr(bed.services.losses, "of_limits_at", 0),
}


def test_an_idle_process_gets_each_signal_once(bed):
    asyncio.run(bed.run())
    assert bed.process.signals == [signal.SIGTERM, signal.SIGKILL]
    assert bed.events == {"idle_warning": 1, "idle_term": 1}


@pytest.mark.parametrize("case", NOT_IDLE)
def test_a_tenant_is_not_idle_if_it(bed, case):
    asyncio.run(bed.run(lambda: NOT_IDLE[case](bed)))
    assert not (bed.process.signals or bed.events or bed.cards[0].activity.idle_seconds.get("t"))


@pytest.mark.parametrize("case", SPARED)
def test_a_tenant_is_only_warned_if_it(bed, case):
    asyncio.run(bed.run(lambda: SPARED[case](bed)))
    assert (bed.process.signals, bed.events) == ([], {"idle_warning": 1})


@pytest.mark.parametrize(
    "change",
    [
        calls,
        is_under_mps,
        lambda bed: bed.cards[1].last_seen["t"].append(Holder(Process(8), 1, untouchable=False)),
        lambda bed: setattr(bed, "second_reading_is_late", True),
    ],
)
def test_a_change_at_the_last_moment_spares_it(bed, change):
    bed.during_second_reading = lambda: change(bed)
    asyncio.run(bed.run())
    assert bed.events["idle_warning"] and not (bed.process.signals or bed.events["idle_term"])


@pytest.mark.parametrize(("source", "said"), [("api", 1), ("run", 1), ("default", 0)])
def test_an_action_of_its_own_with_no_time_is_reported_once(bed, source, said):
    limits = resolve([(source, Limits(on_idle="term"))], EffectiveGpuSettings({}))
    bed.services.registry.limits = lambda *_: limits
    asyncio.run(bed.run())
    assert (bed.events, bed.process.signals) == (Counter(limit_ignored=said), [])
