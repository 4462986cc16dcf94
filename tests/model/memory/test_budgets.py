"""Who goes when a person passes their budget, on scripted readings of two cards."""

import asyncio
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from pydantic import ValidationError

from gpuwarden.discovery.people import People
from gpuwarden.discovery.registry import ANY_CARD
from gpuwarden.host import users
from gpuwarden.model.budget import Budget, UserRule
from gpuwarden.model.limits import Limits
from gpuwarden.model.owner import Owner
from gpuwarden.model.precedence import resolve
from gpuwarden.model.tenant import Tenant
from gpuwarden.node.holders import Holder
from gpuwarden.node.memory import guard, watch
from gpuwarden.node.totals import CardTotals
from memory.script import MIB, SAME, TICK, FakeProcess, Script, look_up

ADA, BOB = Owner(uid=1001, name="ada"), Owner(uid=1002, name="bob")
KILL, TERM = "SIGKILL", "SIGTERM"


class Lab:
    """Each pid is a tenant. Those from 1 to 3 are Ada's, and 4 is Bob's. The allowance is 50."""

    def __init__(self, shimmed=(), limits=None, **budget):
        script = Script(shimmed)
        self.services, self.signals, self.dead = script.services, script.signals, script.dead
        self.now, self.started, self.registry = 1000.0, {}, script.services.registry
        self.registry.is_protected = lambda _: False
        self.registry.limits = lambda name, _: resolve(
            [("run", Limits(**(limits or {}).get(int(name), {})))], ANY_CARD
        )
        for pid in (1, 2, 3, 4):
            self.own(pid, BOB if pid == 4 else ADA)
        self.allow(**budget or {"memory": "100Mi"})
        self.guards = [guard.MemoryGuard(self.services, n, "GPU", CardTotals()) for n in (0, 1)]
        self.hold({}, seconds=2)

    def own(self, pid, owner):
        name = str(pid)
        self.registry.tenants[name] = Tenant(id=name, name=name, cgroup=None, owner=owner)
        self.registry.revision += 1

    def allow(self, **budget):
        self.registry.budget = lambda _: Budget(**budget)
        self.registry.revision += 1

    def tick(self, first, other=(), second=SAME):
        """Takes MiB by pid for each card, or None for no reading. Returns the signals."""
        self.signals.clear()
        self.now += TICK
        self._check(0, first, first if second is SAME else second)
        self.now += 0.001
        self._check(1, other, other)
        return list(self.signals)

    def hold(self, first, other=(), seconds=3):
        return [sent for _ in range(round(seconds / TICK)) for sent in self.tick(first, other)]

    def said(self):
        return [(event.kind, event.pid) for event in self.services.events.after(0)]

    def _check(self, index, first, second):
        async def read_again():
            return self._holders(second), self.now

        if first is not None:
            with (
                patch.multiple(
                    guard, time=SimpleNamespace(monotonic=lambda: self.now), look_up=look_up
                ),
                patch.object(watch, "_started_at", lambda process: self.started[process.pid]),
            ):
                check = self.guards[index].check(self._holders(first), self.now, None, read_again)
                asyncio.run(check)

    def _holders(self, sizes):
        if sizes is None:
            return None
        self.started = dict.fromkeys(sizes, self.now) | self.started
        return {
            str(pid): [Holder(FakeProcess(pid, self.signals, self.dead), mib and mib * MIB, False)]
            for pid, mib in dict(sizes).items()
        }


def test_the_process_that_grew_goes_and_not_the_largest_or_another_persons():
    lab = Lab()
    assert lab.hold({1: 80, 2: 10, 4: 90}) == []
    assert lab.tick({1: 80, 2: 30, 4: 100}) == [(2, KILL)]
    assert lab.hold({1: 80, 2: 30, 4: 100}) == []
    (event,) = lab.services.events.after(0)
    assert "ada's tenants hold 110 MiB on GPU 0, over their budget of 100 MiB" in event.message


def test_a_sibling_that_grew_a_little_beside_it_stays():
    lab = Lab()
    lab.tick({1: 40, 2: 10})
    assert lab.hold({1: 42, 2: 200}) == [(2, KILL)]


@pytest.mark.parametrize("second", [{1: 80, 2: 20}, {1: None, 2: 30}, {2: 30}, None], ids=str)
def test_the_second_reading_can_acquit(second):
    lab = Lab()
    lab.tick({1: 80})
    assert lab.tick({1: 80, 2: 30}, second=second) == []


def test_growth_that_is_only_warned_of_is_held_against_no_sibling():
    lab = Lab(shimmed={3}, limits={2: {"on_overrun": "warn"}})
    lab.tick({1: 20, 2: 10, 3: 10})
    assert lab.hold({1: 20, 2: 300, 3: 10}) == []
    assert lab.hold({1: 30, 2: 300, 3: 20}) == []
    assert lab.said() == [("memory_warning", 2)]


def test_a_grace_period_ends_in_a_kill_unless_a_sibling_makes_room():
    limits = {2: {"on_overrun": "term", "grace_seconds": 1}}
    for sibling, later in ((80, [(2, KILL)]), (50, [])):
        lab = Lab(limits=limits)
        lab.tick({1: 80})
        assert lab.tick({1: 80, 2: 30}) == [(2, TERM)]
        assert lab.hold({1: sibling, 2: 30}) == later


def test_a_shim_is_given_the_allowance():
    lab = Lab(shimmed={2})
    lab.hold({1: 80}, seconds=6)
    assert lab.hold({1: 80, 2: 60}) == []
    assert lab.hold({1: 80, 2: 200}) == [(2, KILL)]


def test_a_persons_shims_share_one_allowance():
    lab = Lab(shimmed={1, 2, 3})
    lab.hold({1: 30, 2: 30, 3: 30}, seconds=6)
    assert lab.hold({1: 70, 2: 30, 3: 30}) == []
    assert lab.hold({1: 70, 2: 70, 3: 30}) == [(2, KILL)]


@pytest.mark.parametrize("apart", [False, True], ids=["one reading", "two readings"])
def test_two_that_each_fitted_as_far_as_a_shim_could_know_drain(apart):
    lab = Lab(shimmed={2})
    lab.hold({1: 5, 2: 5}, seconds=6)
    if apart:
        lab.tick({1: 90, 2: 5})
    assert lab.hold({1: 90, 2: 90}, seconds=8) == []
    assert lab.said() == [("memory_draining", None)]


def test_a_job_that_goes_around_its_shim_costs_no_sibling_its_life():
    lab = Lab(shimmed={2})
    lab.hold({1: 10, 2: 10})
    assert lab.hold({1: 20, 2: 900}) == [(2, KILL)]


def test_a_lowered_budget_drains():
    lab = Lab()
    lab.tick({1: 40, 2: 40})
    lab.allow(memory="50Mi")
    assert lab.hold({1: 40, 2: 55}) == []
    assert lab.said() == [("memory_draining", None)]
    assert lab.tick({1: 100, 2: 55}) == [(1, KILL)]


@pytest.mark.parametrize("before", [None, BOB], ids=["unknown", "another"])
def test_a_tenant_that_is_found_to_be_theirs_drains(before):
    lab = Lab(shimmed={2})
    lab.own(2, before)
    lab.hold({1: 80, 2: 90}, seconds=6)
    lab.own(2, ADA)
    assert lab.tick({1: 80, 2: 90}) == []
    assert lab.hold({1: 80, 2: 400}, seconds=8) == []  # Its shim had let that through.
    assert lab.said() == [("memory_draining", None)]


def test_growth_in_an_outage_drains():
    lab = Lab()
    lab.tick({1: 80})
    lab.hold(None)
    assert lab.hold({1: 80, 2: 80}) == []


def test_a_resumed_job_drains():
    lab = Lab()
    lab.tick({1: 80})
    with patch.object(lab.services, "in_transit", {FakeProcess(2, [], set())}):
        lab.tick({1: 80})
    assert lab.hold({1: 80, 2: 80}) == []


def test_a_change_of_a_tenants_own_cap_excuses_nothing():
    lab = Lab()
    lab.tick({1: 80})
    lab.guards[0].watch.expect_change("2", None)
    assert lab.tick({1: 80, 2: 80}) == [(2, KILL)]


def test_the_process_on_the_further_card_goes():
    lab = Lab(max_gpus=1)
    assert lab.hold({4: 10}, {1: 10}) == []
    assert lab.hold({4: 10, 2: 10}, {1: 10, 3: 10}) == [(2, KILL)]
    assert "GPU 0 is beyond ada's budget of 1 GPU" in lab.services.events.after(0)[0].message


def test_no_cards_means_none():
    assert Lab(max_gpus=0).tick({1: 10}) == [(1, KILL)]
    assert Lab(max_gpus=0).hold({1: None}) == []


def test_a_further_card_has_a_grace_period():
    lab = Lab(max_gpus=1, limits={2: {"on_overrun": "term", "grace_seconds": 1}})
    lab.tick({1: 10})
    assert lab.hold({1: 10}, {2: 10}) == [(2, TERM), (2, KILL)]


@pytest.mark.parametrize("left", [{}, None], ids=["seen", "unreadable"])
def test_a_job_may_move_to_another_card(left):
    lab = Lab(max_gpus=1)
    lab.hold({1: 10})
    assert lab.tick({1: 10}, {1: 10}) + lab.hold(left, {1: 10}) == []


def test_fewer_cards_kills_nobody_even_if_a_reading_then_misses_one():
    lab = Lab(max_gpus=2)
    lab.hold({1: 10})
    lab.hold({1: 10}, {2: 10})
    lab.allow(max_gpus=1)
    assert lab.hold({1: 10}, {2: 20, 3: 10}) == []
    assert lab.tick({}, {2: 20}) + lab.hold({1: 10}, {2: 20}) == []


def test_a_job_that_its_shim_admitted_stays():
    lab = Lab(shimmed={2}, max_gpus=1)
    lab.tick({1: 10})
    assert lab.hold({1: 10}, {2: 10}) == []


@pytest.mark.parametrize(
    ("earlier_by", "is_posted", "sent"), [(6, False, [(2, KILL)]), (6, True, []), (1, False, [])]
)
def test_a_job_goes_if_it_surely_went_around_its_shim_to_a_card(earlier_by, is_posted, sent):
    lab = Lab(shimmed={2}, max_gpus=1)
    lab.services.shim_server.is_on = lambda *_: is_posted
    lab.hold({1: 10}, seconds=earlier_by)
    assert lab.hold({1: 10}, {2: 10}, seconds=8) == sent


def test_a_further_card_that_a_slot_vouches_for_is_reported_once_a_stay():
    lab = Lab(shimmed={2}, max_gpus=1)
    lab.hold({1: 10}, seconds=6)
    assert lab.hold({1: 10}, {2: 10}) == lab.said() == []
    for times in (1, 2):
        assert lab.hold({1: 10}, {2: 10}, seconds=8) == []
        assert lab.said() == [("memory_warning", 2)] * times
        assert [lab.services.budgets.cards_over(each, 1) for each in (ADA, BOB)] == [1, 0]
        lab.hold({1: 10}, seconds=6)
        assert lab.services.budgets.cards_over(ADA, 1) == 0
    assert "GPU 1 is beyond ada's budget of 1 GPU" in lab.services.events.after(0)[0].message


@pytest.mark.parametrize("budget", [{"memory": "100Mi"}, {"max_gpus": 0}], ids=str)
def test_a_provisional_budget_ends_nobody_whatever_their_own_limits_say(budget):
    lab = Lab(limits={1: {"on_overrun": "kill"}})
    lab.registry.operator.people = People(rules=[UserRule(group="guests", **budget)])
    with patch.multiple(users.accounts, get=lambda _: None, is_answered=lambda _: False):
        lab.allow(**budget)
        lab.hold({})
        assert lab.hold({1: 10}) + lab.hold({1: 500}) == []
    with patch.multiple(users.accounts, get=lambda _: None, is_answered=lambda _: True):
        lab.allow(**budget)
        assert lab.hold({1: 500}) == []
        assert lab.hold({}, {1: 900}, seconds=8) != []


@pytest.mark.parametrize("shimmed", [(), {2}], ids=["bare", "shimmed"])
@pytest.mark.parametrize("budget", [{"memory": "100Mi"}, {"max_gpus": 0}], ids=str)
def test_a_dry_run_only_says_so(budget, shimmed):
    lab = Lab(shimmed, **budget)
    lab.services.dry_run = True
    assert lab.hold({2: 500}) == []
    (event,) = lab.services.events.after(0)
    assert event.message.startswith("dry run: would") and "budget of" in event.message


def test_a_budget_reserves_nothing():
    with pytest.raises(ValidationError, match="a budget takes no memory_request"):
        Budget(memory_request="1Gi")
