"""Higher tenants go first, and lower ones keep what they were promised."""

import os
import signal
import statistics
import sys
import time

import pytest

from programs import MS, US, busy, open_gpu
from waiting import eventually


def serves() -> None:
    """Prints the median time of 15 requests, over and over, in ms."""
    cuda, spin = open_gpu()
    while True:
        times = []
        for _ in range(15):
            time.sleep(0.02)
            began = time.monotonic()
            for _ in range(10):
                cuda.launch(spin, MS)
            cuda.synchronize_stream()
            times.append(1000 * (time.monotonic() - began))
        print(statistics.median(times))


def trickles() -> None:
    cuda, spin = open_gpu()
    while True:
        cuda.launch(spin, 50 * US)
        time.sleep(0.002)


def shows_its_streams() -> None:
    cuda, spin = open_gpu()
    streams = [0, *(cuda.create_stream(priority=own) for own in (0, -2, -5))]
    for _ in sys.stdin:
        time.sleep(0.005)
        for stream in streams:
            cuda.launch(spin, US, stream=stream)
        cuda.synchronize()  # A stream is moved as a batch begins.
        print(*(cuda.stream_priority(stream) for stream in streams))


@pytest.mark.sanitized
def test_a_server_is_not_slowed_by_a_lower_trainer_which_gets_the_rest(node):
    server = node.run("--name server", serves)
    trainer = node.run("--name trainer", busy, 200 * US, 300)
    eventually(lambda: float(server.line()) > 17, 20)
    node.set("server", priority="high")
    eventually(lambda: float(server.line()) < 12, 20)
    eventually(lambda: node.shares(trainer.pid)[0] > 45, 20)
    assert "higher" in node.use("trainer")["reason"]


def test_a_high_tenant_keeps_to_its_cap_and_a_low_one_keeps_its_guarantee(node):
    high = node.run("--name high --priority high --cores 40", busy, MS, 40)
    low = node.run("--name low --priority low --cores 30 --policy elastic", busy, MS, 40)

    def low_borrows_what_the_cap_leaves(first, second):
        return first == pytest.approx(40, abs=4) and second > 36

    def they_split_seventy_thirty(first, second):
        """Of what ran, since the card idles whenever the test machine stalls."""
        return first > 50 and second / (first + second) == pytest.approx(0.3, abs=0.04)

    node.settles_so(low_borrows_what_the_cap_leaves, high.pid, low.pid, seconds=1.5)
    node.set("high", cores=100)
    node.settles_so(they_split_seventy_thirty, high.pid, low.pid, seconds=1.5)


def test_a_stopped_high_tenant_leaves_the_card_to_a_low_one(node):
    high = node.run("--priority high", busy, MS, 300)
    low = node.run("--priority low", busy, MS, 40)
    eventually(lambda: node.shares(high.pid, seconds=0.3)[0] > 90)
    os.kill(high.pid, signal.SIGSTOP)
    eventually(lambda: node.shares(low.pid, seconds=0.3)[0] > 85)


def test_a_squeeze_and_its_debt_do_not_outlast_the_agent(node):
    low = node.run("--name low --ceiling 60", busy, 100 * MS, 1)
    high = node.run("--priority high", busy, MS, 40)
    eventually(lambda: node.use("low").get("target") == 1, 20)
    node.agent.send_signal(signal.SIGSTOP)
    os.kill(high.pid, signal.SIGKILL)
    eventually(lambda: 40 < node.shares(low.pid)[0] < 75, 6)  # At 1 %, one kernel costs 10 s.


def test_a_high_tenant_that_launches_little_but_often_leaves_the_card_in_use(node):
    node.run("--name high --priority high", trickles)
    low = node.run("--name low --weight 1", busy, MS, 40)
    eventually(lambda: node.use("high").get("enforcement") == "gate")
    node.settles({low.pid: 90}, within=10, seconds=0.7)


@pytest.mark.sanitized
def test_streams_move_with_the_class_and_keep_their_order(node):
    job = node.run("--name t --priority high", shows_its_streams)

    def priorities():
        job.say()
        return [int(word) for word in job.line().split()]

    eventually(lambda: priorities() == [-3, -3, -4, -5])
    node.set("t", priority="low")
    eventually(lambda: priorities() == [0, 0, -1, -2])
    node.set("t", priority="normal")
    eventually(lambda: priorities() == [0, 0, -2, -5])
