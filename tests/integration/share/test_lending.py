"""Policies and weights, judged by the time that the simulated card gave each tenant."""

import sys
import threading

import pytest

from programs import MS, busy, open_gpu
from settling import PATIENCE_SECONDS
from share import loads
from share.cards import side_by_side
from waiting import eventually


def works_when_told() -> None:
    """Each line of input starts or stops the work."""
    cuda, spin = open_gpu()
    working = threading.Event()

    def listen() -> None:
        for _ in sys.stdin:
            working.clear() if working.is_set() else working.set()

    threading.Thread(target=listen, daemon=True).start()
    print("ready")
    while working.wait():
        for _ in range(20):
            cuda.launch(spin, MS)
        cuda.synchronize()


def set_gpu(node, **settings):
    node.client.request("PATCH", "/v1/gpus/0", settings)


def test_weights_divide_the_card_and_can_change(node):
    light = node.run("--name light --weight 1", busy, MS, 40)
    heavy = node.run("--name heavy --weight 2", busy, MS, 300)
    node.settles({light.pid: 33, heavy.pid: 66}, within=2.5)
    node.set("light", weight=8)
    # In a window of one second, a single turn more or less is 2 points.
    node.settles({light.pid: 79, heavy.pid: 20}, within=2.5, seconds=2)


def test_idle_time_is_lent_under_elastic_and_given_back(node):
    borrower = node.run("--name borrower --cores 30", busy, MS, 300)
    lender = node.run("--name lender --cores 70", works_when_told)
    lender.line()
    set_gpu(node, policy="elastic")
    eventually(lambda: node.shares(borrower.pid, seconds=0.5)[0] > 90, 20)
    lender.say()
    node.settles({borrower.pid: 30, lender.pid: 69}, within=3)
    lender.say()
    node.set("borrower", ceiling=50)
    node.settles({borrower.pid: 50}, within=3, seconds=0.5)
    set_gpu(node, policy="off")
    eventually(lambda: node.shares(borrower.pid, seconds=0.5)[0] > 90, 20)
    assert node.use("borrower")["enforcement"] == "none"


def test_each_rest_of_a_bursty_tenant_is_lent(rig):
    """Its rests of 150 ms are shorter than the agent's step, so only the scheduler sees them."""

    def check(card, flags):
        borrower = card.beside(flags, busy, 2 * MS, 100)
        lender = card.run("--cores 70", loads.run, "bursty")
        card.settles({None: 99}, within=2.5, seconds=1)
        assert min(rig.shares(borrower.pid, lender.pid, seconds=1, gpu=card.index)) > 30

    side_by_side(rig, check, [("",), ("--cores 30 --policy elastic",), ("--weight 1",)])


def test_every_kind_of_tenant_mixes_on_one_card(node):
    capped = node.run("--memory 4Gi", busy, MS, 40)
    fixed = node.run("--cores 20", busy, MS, 40)
    weighted = node.run("--weight 2", busy, MS, 40)
    # With less queued, a busy host would keep it from wanting its whole part.
    paused = node.run("--name paused --weight 1 --no-shim", busy, 3 * MS, 2)
    pids = [job.pid for job in (capped, fixed, weighted, paused)]

    def gates_divide_the_rest(*shares):
        part = sum(shares[:3]) / 4
        return sum(shares) > 85 and shares[:3] == pytest.approx((part, part, 2 * part), abs=4)

    def all_have_their_parts():
        seen.append(node.shares(*pids, seconds=4))
        return seen[-1] == pytest.approx([20, 20, 39, 18], abs=6)

    node.settles_so(gates_divide_the_rest, *pids, seconds=1.5)
    # Only NVML's samples measure the paused one. They name it by chance, so its part wanders.
    seen = []
    eventually(all_have_their_parts, 2 * PATIENCE_SECONDS, explain=lambda: seen)
    assert node.use("paused")["enforcement"] == "pause"


def test_equal_slices_stay_fixed_on_an_idle_card(node):
    set_gpu(node, max_tenants=4, equal_slices=True, turn_ms=10)
    jobs = [node.run("", busy, MS, 40) for _ in range(2)]
    node.settles({job.pid: 25 for job in jobs}, within=2)


def test_mps_clients_are_held_by_their_own_accounting(node):
    mps = node.simulator.start_mps(0)
    small = node.run("--name small --cores 20", busy, MS, 40, **mps.environment())
    large = node.run("--name large --cores 50", busy, MS, 40, **mps.environment())
    node.settles({small.pid: 20, large.pid: 50}, within=2)
    eventually(lambda: abs((node.use("large")["usage"] or 0) - 50) < 3)
    assert node.use("large")["enforcement"] == "gate" and not node.events("evasion")


def test_a_share_is_met_under_mps_beside_a_client_with_no_limit(node):
    mps = node.simulator.start_mps(0)
    free = node.run("", busy, MS, 40, **mps.environment())
    held = node.run("--name held --cores 30", busy, MS, 40, **mps.environment())
    node.settles({held.pid: 30, free.pid: 70}, within=3)
    assert node.use("held")["enforcement"] == "gate" and not node.events("evasion")
