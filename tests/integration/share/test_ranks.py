"""Ranks whose kernels spin for each other make progress under a share, and are not evaders."""

from itertools import product

import pytest

import settling
from gpuwarden.sim import SimulatedGpu
from share import ranks
from share.cards import OwnCard, side_by_side
from share.loads import Counter
from waiting import at_once

ALONE_AND_BESIDE = pytest.mark.parametrize("has_neighbour", [False, True], ids=["alone", "beside"])


def start_cards(rig, count: int, has_neighbour: bool) -> list[int]:
    """Returns the pid of each card's neighbour."""
    rig.start_agent(gpus=[SimulatedGpu()] * count)
    cards = [OwnCard(rig, gpu) for gpu in range(count) if has_neighbour]
    return [job.pid for job in at_once(OwnCard.neighbour, cards)]


def assert_progress(rig, work: Counter, gpus: list[int], neighbours, least, most) -> None:
    """In percent of a card: `least` bounds the work done, and `most` that and the spinning."""
    busy_seconds = rig.simulator.busy_seconds

    def totals() -> list[float]:
        others = [busy_seconds(gpu, neighbours[gpu]) if neighbours else 0 for gpu in gpus]
        taken = (busy_seconds(gpu) - other for gpu, other in zip(gpus, others, strict=True))
        return [work.seconds(), *taken]

    settling.settles_so(
        lambda seconds: settling.measure(totals, seconds),
        lambda done, *taken: done > least and max(taken) < most,
        1.5,
        f"work over {least}, and each card under {most}",
    )


def assert_all_on_the_gate(rig) -> None:
    assert {use["enforcement"] for each in rig.tenants() for use in each["gpus"]} == {"gate"}
    assert not rig.events("evasion")


@pytest.mark.sanitized
@ALONE_AND_BESIDE
def test_ranks_of_one_tenant(rig, has_neighbour):
    neighbours = start_cards(rig, 4, has_neighbour)

    def check(case):
        gpus, least, program, *arguments = case
        work, visible = Counter(rig.directory / f"work-{gpus[0]}"), ",".join(map(str, gpus))
        job = (*arguments, gpus[0], work.path)
        rig.run("--cores 30", program, *job, CUDA_VISIBLE_DEVICES=visible).line()
        assert_progress(rig, work, gpus, neighbours, least, most=36)

    cases = [
        ([0], 25, ranks.on_two_streams),
        ([1], 5, ranks.in_two_processes, (0, 0)),
        ([2, 3], 5, ranks.in_two_processes, (0, 1)),
    ]
    at_once(check, cases)
    assert_all_on_the_gate(rig)


@ALONE_AND_BESIDE
def test_ranks_in_two_tenants(rig, has_neighbour):
    neighbours = start_cards(rig, 3, has_neighbour)

    def check(gpus):
        work = Counter(rig.directory / f"work-{gpus[0]}")
        for me, gpu in enumerate(gpus):
            OwnCard(rig, gpu).beside("--cores 30", ranks.one, me, 0, gpus[0], work.path)
        assert_progress(rig, work, gpus, neighbours, least=4, most=30 * gpus.count(gpus[0]) + 6)

    at_once(check, [[0, 0], [1, 2]])
    assert_all_on_the_gate(rig)


def test_ranks_recover_from_a_stall_instead_of_waiting_ever_longer(rig):
    start_cards(rig, 2, has_neighbour=False)
    work = Counter(rig.directory / "work")
    rig.run("--cores 30", ranks.in_two_processes, (0, 1), 0, work.path, True).line()
    assert_progress(rig, work, [0, 1], [], least=5, most=36)
    assert_all_on_the_gate(rig)


def test_a_kernel_that_waits_for_a_later_launch_makes_progress(rig):
    """An untimed launch takes three of the driver's 1,020 entries, so 310 all but fill its queue.

    That is more than the shim queues before it waits. With over 340, the program never ends.
    """

    def check(card, launches_between, has_neighbour):
        if has_neighbour:
            card.neighbour()
        job = card.run("--cores 30", ranks.spins_until_a_later_launch, card.index, launches_between)
        assert job.process.wait(40) == 0

    side_by_side(rig, check, list(product([0, 100, 310], [False, True])))
    assert not rig.events("evasion")
