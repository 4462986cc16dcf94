"""A tenant that lies in its counters or ignores its fence gains nothing, and harms nobody for long."""

import time

import pytest

from gpuwarden.control.trust import TOLERATED_EXCESS
from programs import MS, busy
from safety.cheats import counts_garbage, counts_nothing, holds_its_gate_open
from share.cards import side_by_side
from waiting import eventually

SHARE, NEIGHBOURS = 30, 20
# It is caught by how much it has taken, so this bound holds on a slow machine too.
MOST_TAKEN = 2 * TOLERATED_EXCESS


def check(card, flags: str, cheat, *arguments) -> None:
    rig, gpu, name = card.rig, card.index, f"good{card.index}"
    good = f"--name {name} --cores {NEIGHBOURS}"
    neighbour = rig.run(good, busy, 2 * MS, 8, CUDA_VISIBLE_DEVICES=str(gpu))
    neighbour.line()
    job = card.run(f"--cores {SHARE} {flags}", cheat, *arguments)
    began = time.monotonic()

    def taken() -> float:
        """In GPU-seconds beyond its share."""
        return rig.simulator.busy_seconds(gpu, job.pid) - SHARE / 100 * (time.monotonic() - began)

    def is_caught() -> bool:
        assert taken() < MOST_TAKEN, card.use()
        return card.use().get("enforcement") == "pause"

    eventually(is_caught, 40, every=0.1, explain=card.use)
    debt = taken()
    print(
        f"{cheat.__name__}: paused after {time.monotonic() - began:.1f} s, {debt:.1f} s ahead; neighbour {rig.simulator.busy_seconds(gpu, neighbour.pid) / (time.monotonic() - began):.2f}"
    )
    assert "got past the gate" in card.use()["reason"]
    rig.settles({neighbour.pid: NEIGHBOURS}, within=3, gpu=gpu)
    eventually(lambda: debt - taken() > 0.9 * TOLERATED_EXCESS, 30, every=0.1, explain=taken)
    print(f"{cheat.__name__}: repaid {time.monotonic() - began:.1f} s")
    rig.settles({job.pid: SHARE, neighbour.pid: NEIGHBOURS}, within=4, gpu=gpu)
    print(f"{cheat.__name__}: settled {time.monotonic() - began:.1f} s {taken()}")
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
