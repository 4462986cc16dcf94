"""Several tenants on one GPU."""

import pytest

from programs import MS, busy
from share import loads
from share.cards import side_by_side
from waiting import eventually


def test_throttled_tenants_take_turns_and_lose_nothing_to_time_slicing(node):
    small = node.run("--cores 30", busy, MS, 40)
    large = node.run("--cores 60", busy, MS, 300)
    node.settles({small.pid: 30, large.pid: 60}, within=2, seconds=2)  # Many turns.


def test_a_full_card_meets_both_shares(rig):
    def check(card, depth, least):
        jobs = [card.beside(f"--cores {cores}", busy, 2 * MS, depth) for cores in (20, 80)]

        def are_met(small, large):
            return small == pytest.approx(20, abs=2) and least < large < 82

        rig.settles_so(are_met, *(job.pid for job in jobs), seconds=1.5, gpu=card.index)

    # One that waits for each kernel fills only as much as its host's speed allows.
    side_by_side(rig, check, [(300, 77), (1, 60)])


def test_oversubscribed_shares_scale_down_and_status_says_why(node):
    node.client.request("PATCH", "/v1/gpus/0", {"admission": False})
    jobs = [node.run(f"--name {name} --cores 80", busy, MS, 100) for name in "ab"]
    node.settles({job.pid: 49 for job in jobs}, within=3)
    eventually(lambda: node.use("a")["share_unmet"])
    assert "add up to 160" in node.use("a")["reason"]


def test_a_share_is_met_beside_tenants_with_no_limit_which_get_the_rest(rig):
    def check(card, cores, neighbours):
        others = [card.neighbour() for _ in range(neighbours)]
        job = card.run(f"--cores {cores}", loads.run, "tune")
        rest = {other.pid: (99 - cores) / neighbours for other in others}
        # One turn of 50 ms must be less of a window than the tolerance is.
        card.settles({job.pid: cores, None: 99} | rest, within=2.5, seconds=3)
        assert card.use()["enforcement"] == "gate"
        eventually(lambda: not card.use()["share_unmet"], 20)  # It outlasts a stall of the machine.

    side_by_side(rig, check, [(20, 1), (70, 1), (20, 3), (70, 3)])


def test_a_share_beside_tenants_with_no_shim_is_reported_unmet(node):
    node.run("--name t --cores 60", busy, MS, 100)
    for name in ("first", "second", "third"):
        node.run(f"--name {name} --no-shim", busy, MS, 100).line()
    eventually(lambda: "takes no part in sharing" in node.use("t").get("reason", ""), 30)
    assert node.use("t")["share_unmet"] and "first" in node.use("t")["reason"]
    assert node.use("first")["enforcement"] == "none"


@pytest.mark.parametrize("shim", [True, False])
def test_a_default_limit_on_unlisted_tenants_lets_a_share_be_met(rig, shim):
    rig.start_agent(config="[default]\ncores = 10")
    for name in "abc":
        rig.spawn(busy, cgroup=rig.cgroup(name), **(rig.shim() if shim else {})).line()
    job = rig.run("--name t --cores 60", busy, MS, 100)
    rig.settles({job.pid: 60}, within=3 if shim else 6, seconds=1 if shim else 2)
    eventually(lambda: not rig.use("t")["share_unmet"], 20)  # Its estimate is a 5 s mean.
    assert rig.use("a")["enforcement"] == ("gate" if shim else "pause")
