"""All that occupies the card is held on the gate, and charged by what it really took."""

import pytest

import settling
from share import loads
from share.cards import side_by_side


@pytest.mark.sanitized
def test_copies_memsets_green_streams_and_uneven_kernels_are_held_to_a_share(rig):
    def check(card, load, seconds, within):
        work = card.counter()
        card.run("--cores 30", loads.run, load, work.path)
        settling.settles(card.window(work), [30], within, seconds)
        assert card.use()["enforcement"] == "gate"

    # Work is counted a step at a time, and a step is 31, 8, 10 and 60 ms.
    cases = [("copy", 1.5, 3), ("fill", 1, 2), ("green", 1, 2), ("uneven", 2, 4)]
    side_by_side(rig, check, cases)
    assert not rig.events("evasion")


def test_they_get_their_share_beside_a_tenant_with_no_limit(rig):
    def check(card, load):
        neighbour = card.neighbour()
        job = card.run("--cores 30", loads.run, load)
        card.settles({job.pid: 30, neighbour.pid: 69}, within=3, seconds=1.5)
        assert card.use()["enforcement"] == "gate"

    side_by_side(rig, check, [("copy",), ("fill",), ("green",), ("uneven",)])
    assert not rig.events("evasion")
