"""Graph capture under a share: no fence gets into a graph, and no call of the shim's breaks one."""

import os
import struct
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import reduce

import pytest

from gpuwarden.load.cuda import Cuda
from programs import US
from share.cards import side_by_side
from waiting import eventually

BEFORE, CAPTURED, ROUNDS = 3, 80, 20  # More are captured than fit in a batch.


class Recorder:
    """Runs a few short kernels, which leaves a batch open, and captures and replays more."""

    def __init__(self) -> None:
        self.cuda = cuda = Cuda()
        self.context = cuda.use_device()
        self.accumulate, self.cell = cuda.kernel("accumulate"), cuda.allocate(8)
        self.stream, self.side = cuda.create_stream(), cuda.create_stream()
        self.event = cuda.create_event()
        print("ready")

    def launch(self, values: range, stream: int) -> None:
        for value in values:
            self.cuda.launch(self.accumulate, self.cell, value, 200 * US, stream=stream)

    def follow(self, stream: int, leader: int) -> None:
        self.cuda.record(self.event, leader)
        self.cuda.stream_wait_event(stream, self.event)

    def capture(self) -> int:
        """In global mode, with a fork to another stream."""
        self.cuda.set_context(self.context)
        self.cuda.begin_capture(self.stream)
        self.launch(range(BEFORE, BEFORE + CAPTURED - 1), self.stream)
        time.sleep(0.01)
        self.follow(self.side, self.stream)
        self.launch(range(BEFORE + CAPTURED - 1, BEFORE + CAPTURED), self.side)
        self.follow(self.stream, self.side)
        return self.cuda.end_capture(self.stream)

    def repeat(self, capture) -> None:
        """Prints each graph's size and result."""
        for _ in range(ROUNDS):
            self.cuda.write(self.cell, bytes(8))
            self.launch(range(BEFORE), self.stream)
            graph = capture()
            self.cuda.launch_graph(self.cuda.instantiate(graph), self.stream)
            self.cuda.synchronize_stream(self.stream)
            print(self.cuda.node_count(graph), *struct.unpack("Q", self.cuda.read(self.cell, 8)))
        sys.stdin.read()


def in_mid_batch() -> None:
    recorder = Recorder()
    recorder.repeat(recorder.capture)


def in_another_thread() -> None:
    recorder, other = Recorder(), ThreadPoolExecutor(1)
    recorder.repeat(lambda: other.submit(recorder.capture).result())


def beside_a_thread_that_launches() -> None:
    """Its first launch, at which the shim registers the gate, comes during a capture."""
    recorder = Recorder()
    cuda = recorder.cuda
    spin, stream = cuda.kernel(), cuda.create_stream()

    def launch_for_ever() -> None:
        cuda.set_context(recorder.context)
        while True:
            cuda.launch(spin, 100 * US, stream=stream)
            time.sleep(0.002)

    threading.excepthook = lambda _: os._exit(1)
    cuda.begin_capture(recorder.stream)
    threading.Thread(target=launch_for_ever, daemon=True).start()
    time.sleep(0.1)
    cuda.end_capture(recorder.stream)
    recorder.repeat(recorder.capture)


@pytest.mark.sanitized
def test_capture_succeeds_while_throttled_and_replays_the_same(rig):
    result = reduce(lambda cell, value: cell * 31 + value, range(BEFORE + CAPTURED)) % 2**64

    def check(card, program, has_neighbour):
        if has_neighbour:
            card.neighbour()
        job = card.run("--cores 10", program)
        eventually(lambda: card.use().get("throttled"))
        assert {job.line() for _ in range(ROUNDS)} == {f"{CAPTURED} {result}"}
        assert card.use()["enforcement"] == "gate"

    programs = (in_mid_batch, in_another_thread, beside_a_thread_that_launches)
    side_by_side(rig, check, [(each, beside) for each in programs for beside in (False, True)])
