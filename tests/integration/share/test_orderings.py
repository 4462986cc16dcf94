"""Streams and threads that depend on each other keep their share, and are never frozen."""

import pytest

from share import orderings
from share.cards import side_by_side


@pytest.mark.sanitized
def test_the_share_holds_however_work_is_ordered(rig):
    def check(card, program, within):
        card.run("--cores 30", program)
        card.assert_held("gate", 30, within, seconds=1.5)

    cases = [
        (orderings.legacy_beside_blocking, 3),
        (orderings.busy_beside_a_fault, 3),
        (orderings.many_streams, 5),
    ]
    side_by_side(rig, check, cases)


def test_a_wait_is_for_the_work_that_came_before_it(node):
    job = node.run("--cores 30", orderings.waits_while_another_thread_launches)
    assert [job.line(), job.line()] == ["ready", "returned"]
