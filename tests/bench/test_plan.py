from unittest.mock import Mock, call

import pytest

from gpuwarden.bench.__main__ import parse_options
from gpuwarden.bench.plan import plan, roles_to_start
from gpuwarden.bench.rig import Rig
from gpuwarden.errors import UserError


@pytest.fixture
def rig(tmp_path):
    return Rig(parse_options([]), Mock(), Mock(), {}, tmp_path)


@pytest.fixture
def idle(rig):
    worker = Mock(running=False, has_exited=lambda: False)
    worker.name = "idle"
    rig.workers["idle"] = worker
    return worker


def test_settle_is_first_to_use_the_shared_workers_and_crash_is_last():
    cases = [each.case for each in plan(parse_options([])) if each.roles]
    assert (cases[0], cases[-1]) == ("settle", "crash")
    assert cases.index("unlimited") < min(cases.index("weights"), cases.index("elastic"))


def test_the_crowd_needs_no_pytorch():
    assert not roles_to_start(plan(parse_options(["--cases", "crowd"])))


def test_rest_takes_back_an_idle_workers_terms_and_the_cards_policy_once(rig, idle):
    rig.set_terms(idle, weight=2)
    rig.set_terms(idle, priority="low")
    rig.set_card_policy("elastic")
    rig.agent.reset_mock()
    rig.rest()
    rig.rest()
    assert rig.agent.mock_calls == [
        call.change_limits("idle", weight=None, priority=None),
        call.set_policy(0, "strict"),
    ]


def test_refused_terms_do_not_cost_later_cases_the_worker(rig, idle):
    rig.agent.change_limits.side_effect = UserError("unknown key")
    with pytest.raises(UserError):
        rig.set_terms(idle, weight=2)
    rig.rest()
    idle.kill.assert_not_called()
