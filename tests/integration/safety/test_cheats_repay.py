"""A tenant that lies in its counters or ignores its fence repays, and harms nobody for long."""

import time

import pytest

from gpuwarden.control.trust import TOLERATED_EXCESS
from programs import MS, busy
from safety.cheats import counts_garbage, counts_nothing, feigns_work, holds_its_gate_open
from share.cards import side_by_side
from waiting import eventually

SHARE, NEIGHBOURS_SHARE = 30, 20


def check(card, flags: str, cheat, *arguments) -> None:
    rig, gpu, name = card.rig, card.index, f"good{card.index}"
    good = f"--name {name} --cores {NEIGHBOURS_SHARE}"
    neighbour = rig.run(good, busy, 2 * MS, 8, CUDA_VISIBLE_DEVICES=str(gpu))
    neighbour.line()
    job = card.run(f"--cores {SHARE} {flags}", cheat, *arguments)
    began = time.monotonic()

    def taken() -> float:
        """In GPU-seconds beyond its share."""
        return rig.simulator.busy_seconds(gpu, job.pid) - SHARE / 100 * (time.monotonic() - began)

    # How soon depends on whom NVML's samples name, so test_trust.py judges that with seeds.
    eventually(lambda: card.use().get("enforcement") == "pause", 40, every=0.1, explain=card.use)
    debt = taken()
    assert "got past the gate" in card.use()["reason"]
    rig.settles({neighbour.pid: NEIGHBOURS_SHARE}, within=3, gpu=gpu)
    eventually(lambda: debt - taken() > 0.9 * TOLERATED_EXCESS, 30, every=0.1, explain=taken)
    rig.settles({job.pid: SHARE, neighbour.pid: NEIGHBOURS_SHARE}, within=4, gpu=gpu)
    assert rig.use(name, gpu)["enforcement"] == "gate"


@pytest.mark.sanitized
def test_it_is_paused_and_repays_while_its_neighbour_has_its_share_back(rig):
    cases = [
        ("", holds_its_gate_open, 0),
        ("--no-shim", counts_nothing),
        ("--no-shim", counts_garbage),
    ]
    side_by_side(rig, check, cases)
    assert sorted(event["tenant"] for event in rig.events("evasion")) == ["t0", "t1", "t2"]
    assert not rig.events("scheduler_restarted")


def test_feigned_work_does_not_change_what_a_neighbour_is_charged(node):
    """If it were charged less it would pass its share, and be taken for the cheat."""
    neighbour = node.run(f"--name good --cores {NEIGHBOURS_SHARE}", busy, 2 * MS, 8)
    node.run(f"--name liar --cores {SHARE} --no-shim", feigns_work, 0).line()
    node.settles({neighbour.pid: NEIGHBOURS_SHARE}, within=3)
    assert node.use("good")["enforcement"] == "gate"
