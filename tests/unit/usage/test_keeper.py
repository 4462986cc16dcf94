"""The keeper and its meter, on a card whose loop and clock are the test's."""

import asyncio
import sqlite3
import time
from types import SimpleNamespace as Stub

import pytest

from gpuwarden.errors import BadInputError
from gpuwarden.host.procfs import Process
from gpuwarden.model.booking import Booking
from gpuwarden.model.owner import Owner
from gpuwarden.model.plan import Decision, Mode
from gpuwarden.model.swap import Wait
from gpuwarden.model.tenant import Container, PodRef, Tenant
from gpuwarden.node.caller import Caller
from gpuwarden.node.events import Events
from gpuwarden.node.holders import Holder
from gpuwarden.node.problems import Problems
from gpuwarden.node.shared_card import SharedCard
from gpuwarden.node.stored.event_file import StoredEvents
from gpuwarden.node.totals import CardTotals
from gpuwarden.node.usage import keeper as keeper_module
from gpuwarden.node.usage import tally
from gpuwarden.node.usage.amounts import HOUR, Account, Amounts
from gpuwarden.node.usage.keeper import UsageKeeper
from gpuwarden.node.usage.store import Store
from gpuwarden.node.usage.views import UsageQuery

ANN, BOB = Owner(uid=1000, name="ann"), Owner(uid=1001, name="bob")


class Scene:
    def __init__(self, path, monkeypatch) -> None:
        self.path, self.waits, self.wall, self.uptime = path, {}, time.time() - 2 * HOUR, 1e5
        monkeypatch.setattr(tally.Moment, "now", self._moment)
        monkeypatch.setattr(keeper_module, "FRESH_FOR", -1)
        self.card = Stub(
            identity=Stub(uuid="A"),
            index=0,
            reading=Stub(processes={}, taken_at=float("inf")),
            last_seen={},
            totals=CardTotals(),
            plan=Stub(decisions={}),
            vitals=Stub(power_watts=360),
            broker=Stub(waits_for=self.waits.get),
        )
        events = Events(StoredEvents())
        self.services = Stub(
            events=events,
            problems=Problems(events),
            losses=Stub(causes={}),
            registry=Stub(tenants={}, runs=list),
            sharing=Stub(cards={}, reservations=None, counted=lambda *_, afresh: ()),
        )
        suspender = Stub(is_suspended=lambda _: False)
        self.node = Stub(cards=[self.card], services=self.services, suspender=suspender)
        self.keeper = UsageKeeper(self.node, path)

    def _moment(self, boot_id):
        return tally.Moment(wall=self.wall, boot_id=boot_id, uptime=self.uptime)

    def add(self, name: str, owner: Owner) -> None:
        self.services.registry.tenants[name] = Tenant(id=name, name=name, cgroup=None, owner=owner)
        self.card.last_seen[name] = [Holder(Process(1, 0), 2 << 30, False)]

    def skip(self, seconds: float) -> None:
        self.wall += seconds
        self.uptime += seconds

    def play(self, seconds: int, **shares: float) -> None:
        for _ in range(seconds):
            for name, share in shares.items():
                self.card.totals.of(self.services.registry.tenants[name]).gpu_seconds += share
            self.skip(1)
            self.keeper._look()

    async def seconds(self, figure: str, role="operator") -> dict:
        report = await self.keeper.report(Caller("", role=role, owner=BOB), UsageQuery(by="tenant"))
        values = {row.name: getattr(row, figure) for row in report.rows}
        return {name: value and round(value * HOUR, 2) for name, value in values.items()}


@pytest.fixture
def scene(tmp_path, monkeypatch):
    scene = Scene(tmp_path / "usage.sqlite", monkeypatch)
    scene.add("a", ANN)
    scene.add("b", BOB)
    with asyncio.Runner() as runner:
        scene.run = runner.run
        scene.read = lambda *arguments: runner.run(scene.seconds(*arguments))
        yield scene
        runner.run(scene.keeper.close())


def test_energy_goes_by_gpu_time_and_idle_draw_to_nobody(scene):
    scene.play(100, a=0.6, b=0.2)
    scene.play(100)
    assert scene.read("gpu_hours") == {"a": 60, "b": 20}
    assert scene.read("energy_kwh") == {"a": 27, "b": 9}  # in kJ
    assert scene.read("held_gib_hours", "user") == {"b": 400}


def test_memory_is_idle_after_a_minute_but_not_while_it_waits(scene):
    scene.waits["b"] = Wait.TURN
    scene.play(50)
    scene.play(1, a=0.01)
    scene.play(70)
    assert scene.read("idle_gib_hours") == {"a": 140, "b": 0}
    assert scene.read("memory_wait_hours") == {"a": 0, "b": 121}


def test_an_unreadable_card_and_missing_samples_are_unknown(scene):
    scene.card.reading.processes = None
    scene.play(10)
    scene.card.reading.processes = {}
    scene.card.plan.decisions["a"] = Decision(Mode.NONE, None)
    scene.play(70)
    assert scene.read("unknown_hours") == {"a": 80, "b": 10}
    assert scene.read("gpu_hours") == {"a": None, "b": 0}
    assert scene.read("idle_gib_hours") == {"a": None, "b": 140}


def test_a_tenant_that_is_gone_by_the_next_look_still_counts(scene):
    scene.card.totals.of(scene.services.registry.tenants.pop("a")).gpu_seconds = 0.4
    del scene.card.last_seen["a"]
    scene.play(2)
    assert scene.read("gpu_hours")["a"] == 0.4


def test_a_booking_counts_though_the_card_is_never_opened(scene):
    pod = PodRef(uid="1", namespace="lab", name="web")
    sharing = scene.services.sharing
    sharing.cards["A"], sharing.settings = SharedCard(0, "A", memory_total=100), lambda _: None
    sharing.terms_on = lambda _: None
    sharing.reservations = Stub(
        reserved=lambda *_: {"1": Booking(1, cores=30, memory=50)}, described=lambda _: (pod, {})
    )
    scene.play(10)
    assert scene.keeper.used_lately(Owner(name="lab")) == 5
    assert scene.read("booked_gpu_hours")["lab/web"] == 5


def test_time_in_the_queue(scene):
    scene.services.events.record("dequeued", "", owner=BOB, waited_seconds=2.5 * HOUR)
    scene.wall = time.time() + 1
    report = scene.run(scene.keeper.report(Caller(""), UsageQuery()))
    assert {row.name: row.queue_wait_hours for row in report.rows}["bob"] == pytest.approx(2.5)


def test_a_step_of_the_clock_adds_and_loses_nothing(scene):
    for step in (-HOUR, 2 * HOUR):
        scene.wall += step
        scene.play(10, a=1)
    assert scene.read("gpu_hours")["a"] == 20
    assert scene.read("unknown_hours")["a"] == 0


def test_recent_use_outlives_a_restart_and_fades(scene):
    scene.play(100, a=1)
    scene.run(scene.keeper.close())
    scene.skip(tally.HALF_LIFE)
    scene.card.totals = CardTotals()
    scene.keeper = UsageKeeper(scene.node, scene.path)
    assert scene.read("unknown_hours")["a"] == tally.HALF_LIFE
    assert scene.keeper.used_lately(ANN) == pytest.approx(50, rel=1e-3)
    assert scene.keeper.used_lately(BOB) == 0


def test_a_new_agents_first_samples_are_unknown_for_those_already_here(scene):
    scene.run(scene.keeper.close())
    del scene.card.last_seen["b"]
    scene.keeper = UsageKeeper(scene.node, scene.path)
    scene.add("b", BOB)
    scene.play(1, a=0.9, b=0.1)
    scene.play(10, a=0.3, b=0.1)
    assert scene.read("gpu_hours") == {"a": 3, "b": 1.1}
    assert scene.read("unknown_hours") == {"a": 1, "b": 0}


def test_a_full_disk_loses_nothing(scene, monkeypatch):
    def refuse(*_):
        raise sqlite3.OperationalError("database or disk is full")

    scene.play(10, a=1)
    with monkeypatch.context() as patch:
        patch.setattr(Store, "add", refuse)
        assert scene.read("gpu_hours") == {}
        assert "disk is full" in scene.services.problems.listed()[0]
    scene.play(10, a=1)
    assert scene.read("gpu_hours")["a"] == 20
    assert not scene.services.problems.listed()


def test_damage_that_is_found_later_starts_a_new_file(scene):
    scene.play(10, a=1)
    scene.run(scene.keeper.close())
    with scene.path.open("r+b") as file:
        file.seek(4096)  # the first page of the table of usage
        file.write(b"\xff" * 4096)
    scene.keeper = UsageKeeper(scene.node, scene.path)
    scene.card.totals = CardTotals()
    scene.play(5, a=1)
    assert scene.read("gpu_hours")["a"] == 4  # The first second after a start is unknown.
    assert len(scene.services.losses.causes) == 1


def test_what_waits_to_be_written_is_bounded_and_keeps_its_total(monkeypatch):
    monkeypatch.setattr(tally, "MOST_OF_OWNER", 10)
    monkeypatch.setattr(tally, "MOST_ENTRIES", 20)
    waiting = tally.Tally()
    for n in range(1000):
        waiting.enter(n * HOUR, Account(ANN.key, "ann", "A", str(n)), Amounts(used=1))
    entries = waiting.take()
    assert len(entries) <= 21
    assert sum(each.used for each in entries.values()) == 1000


def test_pods_of_one_name_stay_apart():
    def account(namespace: str) -> Account:
        pod = PodRef(uid="1", namespace=namespace, name="web")
        container = Container(runtime="cri-o", id="1", pod=pod)
        return Account.of(Tenant(id="1", name="web/app", cgroup=None, container=container), "A")

    assert account("one") != account("two")


@pytest.mark.parametrize(
    "query", [{"since": "30"}, {"since": "0001-01-01", "until": "1960-01-01"}, {"until": "31d"}]
)
def test_a_bad_period_is_refused(scene, query):
    with pytest.raises(BadInputError):
        scene.run(scene.keeper.report(Caller(""), UsageQuery(**query)))
