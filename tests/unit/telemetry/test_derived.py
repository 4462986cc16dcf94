"""The figures that telemetry works out for itself."""

import time
from types import SimpleNamespace

import pytest

from gpuwarden.model.event import Event
from gpuwarden.node.events import Events
from gpuwarden.telemetry.gain import Gain
from gpuwarden.telemetry.incidents import Incidents
from gpuwarden.telemetry.rows import _idle_memory


def events_after(*stored: Event) -> Events:
    return Events(SimpleNamespace(events=stored, complete=True))


def test_a_kill_before_a_restart_keeps_its_age():
    old = Event(sequence=1, time=time.time() - 100, kind="memory_kill", message="")
    assert Incidents(events_after(), ()).since_kill() is None
    incidents = Incidents(events := events_after(old), ())
    events.record("memory_warning", "")
    assert incidents.since_kill() == pytest.approx(100, abs=10)
    events.record("idle_term", "")
    assert incidents.since_kill() < 10


def test_an_ignored_xid_is_no_fault_and_hides_none():
    incidents = Incidents(events := events_after(), ignored_xids=(45, 94))
    for gpu, xid in [("a", 94), ("b", 48), ("b", 45)]:
        events.record("xid", f"GPU 0 reported XID {xid}", gpu=gpu)
    assert incidents.since_fault("a") is None and incidents.since_fault("b") < 10


def test_only_a_shared_card_saves_or_slows():
    gain, held, free = Gain(now=0), {"throttled": True, "share_unmet": True}, {"throttled": False}
    assert gain.add([], 5) == gain.add([held], 10) == {"saved_seconds": 0, "slowed_seconds": 0}
    assert gain.add([held, free, free], 12) == {"saved_seconds": 4, "slowed_seconds": 2}
    assert gain.add([{"waits_for_memory": True}, held], 13) == {
        "saved_seconds": 5,
        "slowed_seconds": 4,
    }


@pytest.mark.parametrize(("seconds", "held"), [(None, None), (0, 0), (59, 0), (60, 30)])
def test_memory_on_the_card_is_idle_after_a_minute(seconds, held):
    processes = [SimpleNamespace(memory=size, swapped=500) for size in (10, 20)]
    assert _idle_memory(seconds, processes) == held
