"""Tenants without the shim."""

import time

from gpuwarden.sim import SimulatedGpu
from programs import MS, busy
from rig import is_stopped
from share import ranks, tenants
from share.cards import side_by_side
from share.loads import Counter
from waiting import eventually, stays


def test_pause_holds_a_tenant_however_deeply_it_queues(rig):
    def check(card, depth, seconds, within):
        card.run("--cores 30 --no-shim", busy, MS, depth)
        time.sleep(2)
        card.assert_held("pause", 30, within, seconds)
        assert "no shim" in card.use()["reason"]

    side_by_side(rig, check, [(1, 1, 3), (48, 2, 4), (300, 5, 5)])


def test_paused_tenants_share_a_card(node):
    # Shorter kernels would fill their turns only on a host with CPU to spare.
    small, large = (node.run(f"--cores {cores} --no-shim", busy, 3 * MS, 2) for cores in (30, 60))
    time.sleep(2)
    node.settles({small.pid: 30, large.pid: 60}, within=6, seconds=4)


def test_a_paused_tenant_under_its_share_is_let_run(node):
    job = node.run("--name t --cores 50 --no-shim", tenants.bursts, MS, 0.05)
    job.line()
    eventually(lambda: stays(lambda: not is_stopped(job.pid), 2), 20)
    assert node.use("t")["enforcement"] == "pause"


def test_paused_ranks_that_wait_for_each_other_are_not_frozen_by_their_debt(rig):
    rig.start_agent(gpus=[SimulatedGpu(), SimulatedGpu()])
    work = Counter(rig.directory / "work")
    rig.run("--cores 30 --no-shim", ranks.in_two_processes, (0, 1), 0, work.path).line()
    eventually(lambda: work.seconds() >= 400 * ranks.STEP_NS / 1e9, 100)
