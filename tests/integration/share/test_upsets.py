"""A gated tenant that stops, faults, forks or loses its context, with work behind its fences."""

import ctypes
import os
import signal
import sys
import threading
import time

import pytest

from gpuwarden.load.cuda import Cuda, CudaError
from programs import MS, US, busy, open_gpu
from share.cards import side_by_side
from waiting import eventually


def works_until_told(cuda: Cuda) -> int:
    """Returns the kernel, with 30 launches of it queued."""
    spin, listener = cuda.kernel(), threading.Thread(target=sys.stdin.readline)
    listener.start()
    while True:
        for _ in range(30):
            cuda.launch(spin, MS)
        if not listener.is_alive():
            return spin
        cuda.synchronize()


def faults(looks: bool) -> None:
    """Without `looks`, it makes no call after the fault until it is told to go on."""
    cuda, _ = open_gpu()
    print("ready")
    spin = works_until_told(cuda)
    cuda.launch(cuda.kernel("fault"), 100 * US)
    try:
        for _ in range(30):
            cuda.launch(spin, MS)
        if looks:
            cuda.synchronize()
    except CudaError as error:
        assert error.name == "CUDA_ERROR_ILLEGAL_ADDRESS"
    else:
        assert not looks
    print("upset")
    sys.stdin.readline()
    cuda.reset_device()
    busy(MS, 30)


def destroys_its_context() -> None:
    cuda = Cuda()
    context = cuda.create_context()
    print("ready")
    works_until_told(cuda)
    cuda.destroy_context(context)
    print("upset")
    sys.stdin.readline()
    cuda.create_context()
    works_until_told(cuda)


def forks() -> None:
    """As a data loader does: the children outlive a step, and use no GPU."""
    cuda, spin = open_gpu()
    print("ready")
    while True:
        for _ in range(100):
            cuda.launch(spin, MS)
        if not os.fork():
            time.sleep(0.5)
            ctypes.CDLL(None).exit(0)  # It runs C's exit handlers, and not Python's slow ones.
        assert os.waitpid(-1, os.WNOHANG)[1] == 0
        cuda.synchronize()


def start(card, has_neighbour: bool, *program, within=3):
    """Returns the job, and functions that check the card while it works and while it does not."""
    neighbour = has_neighbour and card.neighbour()
    job = card.run("--cores 30", *program)

    def has_its_share():
        shares = {job.pid: 30} | ({neighbour.pid: 70} if neighbour else {})
        card.settles(shares, within, seconds=1.5)
        assert card.use()["enforcement"] == "gate"

    def leaves_the_card():
        card.settles({job.pid: 0} | ({neighbour.pid: 99} if neighbour else {}), 3, seconds=0.4)

    return job, has_its_share, leaves_the_card


@pytest.mark.sanitized
def test_a_tenant_that_loses_its_context_leaves_the_card_and_can_start_again(rig):
    def check(card, has_neighbour, *program):
        job, has_its_share, leaves_the_card = start(card, has_neighbour, *program)
        eventually(lambda: card.use().get("throttled"))
        job.say()
        assert job.line() == "upset"
        leaves_the_card()
        job.say()
        if program != (faults, False):  # A batch is charged until a call shows its fault.
            eventually(lambda: rig.shares(job.pid, seconds=0.3, gpu=card.index)[0] > 20, 3)
        has_its_share()

    programs = [(faults, True), (faults, False), (destroys_its_context,)]
    side_by_side(rig, check, [(beside, *each) for each in programs for beside in (False, True)])
    assert not rig.events("evasion")


def test_a_stopped_tenant_leaves_the_card_and_has_its_share_when_it_goes_on(rig):
    """The kernel drops Ctrl-Z's own signal for a job with no terminal."""

    def check(card, has_neighbour, within, *load):
        job, has_its_share, leaves_the_card = start(card, has_neighbour, busy, *load, within=within)
        eventually(lambda: card.use().get("throttled"))
        os.kill(job.pid, signal.SIGSTOP)
        leaves_the_card()
        os.killpg(job.process.pid, signal.SIGCONT)
        has_its_share()

    # The last waits every 1.4 ms, so on a busy host it leaves the card idle for part of its turns.
    side_by_side(rig, check, [(False, 3, MS, 100), (True, 3, MS, 100), (True, 6, 200 * US, 7)])
    assert not rig.events("evasion")


@pytest.mark.sanitized
def test_a_tenant_that_forks_keeps_its_share(rig):
    def check(card, has_neighbour):
        job, has_its_share, _ = start(card, has_neighbour, forks)
        has_its_share()
        assert job.is_alive()

    side_by_side(rig, check, [(False,), (True,)])
