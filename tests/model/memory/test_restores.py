"""A restore from a checkpoint cannot be refused, so within bounds it is not killed for."""

import pytest

from memory.script import FakeProcess, Script


def checkpointed_beside_a_full_sibling() -> Script:
    script = Script(shimmed={1, 2})
    script.hold({1: 100}, 10)
    script.hold({2: 100}, 10)
    script.guard.watch.expect_restores({FakeProcess(1, [], set())}, script.now)
    return script


def test_a_restore_that_takes_several_readings_is_drained():
    script = checkpointed_beside_a_full_sibling()
    assert not any(script.hold({1: size, 2: 100}, 3) for size in (10, 60, 100))
    script.guard.watch.expect_restores((), script.now + 61)
    assert not script.hold({1: 100, 2: 100}, 5)
    assert script.said() == [("memory_draining", None)]


@pytest.mark.parametrize(("size", "later"), [(160, 0), (100, 61)])
def test_growth_past_twice_the_cap_or_long_after_is_an_overrun(size, later):
    script = checkpointed_beside_a_full_sibling()
    script.guard.watch.expect_restores((), script.now + later)
    assert script.hold({1: size, 2: 100}, 3)[:1] == [(1, "SIGKILL")]
