"""Random use of the shim's socket, counters and bell, against a real agent."""

import mmap
import os
import random
import socket
import struct
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from gpuwarden.enforce.contract import Counters, GpuLimits, Limits
from gpuwarden.host.paths import Paths
from memory.remote import CONTEXT, REFUSED, Remote, serve
from programs import open_gpu
from waiting import eventually

EDGES = (0, 1, 2**31, 2**48, 2**63 - 1, 2**63, 2**64 - 1)
# The head of the first gate with its first streams, and the beginning of each later part.
PLACES = (0, 0, Counters.beat.offset, Counters.gpus.offset, Counters.slots.offset)
CAP_AT = Limits.gpus.offset + GpuLimits.memory_cap.offset


class Fuzzer:
    def __init__(self, seed: int) -> None:
        self.numbers = random.Random(seed)
        self.bell = socket.socket(socket.AF_UNIX)
        self.connect()

    def connect(self) -> None:
        self.connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.connection.connect(str(Paths.from_environment().shim_socket))
        _, descriptors, *_ = socket.recv_fds(self.connection, 64, 3)
        self.limits = mmap.mmap(descriptors[0], 0, prot=mmap.PROT_READ)
        self.counters = mmap.mmap(descriptors[1], 0)
        self.bell.close()
        self.bell = socket.socket(fileno=descriptors.pop())
        self.bell.setblocking(False)
        for descriptor in descriptors:
            os.close(descriptor)
        self.connection.setblocking(False)

    def ask(self) -> None:
        for _ in range(self.numbers.choice((1, 1, 1, 300))):
            self.connection.send(bytes([self.numbers.choice((0, 0, 0, 1, 31))]))

    def babble(self) -> None:
        message = self.numbers.randbytes(self.numbers.choice((0, 1, 2, 12, 70_000)))
        socket.send_fds(self.connection, [message], [0] * self.numbers.choice((0, 1, 200)))

    def ring(self) -> None:
        message = self.numbers.randbytes(self.numbers.choice((0, 1, 1, 1, 70_000)))
        for _ in range(self.numbers.choice((1, 1, 300))):
            socket.send_fds(self.bell, [message], [0] * self.numbers.choice((0, 0, 2)))

    def break_bell(self) -> None:
        """For good, so that the scheduler finds it readable from then on."""
        self.bell.shutdown(socket.SHUT_RDWR)

    def half_close(self) -> None:
        self.connection.shutdown(self.numbers.choice((socket.SHUT_RD, socket.SHUT_WR)))

    def scribble(self) -> None:
        for _ in range(20):
            at = self.numbers.choice(PLACES) + 8 * self.numbers.randrange(48)
            value = self.numbers.choice((*EDGES, self.numbers.getrandbits(64)))
            struct.pack_into("Q", self.counters, at, value)

    def step(self) -> None:
        deeds = {self.ask: 40, self.scribble: 40, self.ring: 10, self.connect: 2}
        deeds |= {self.babble: 2, self.half_close: 1, self.break_bell: 0.05}
        try:
            with suppress(BlockingIOError):
                self.numbers.choices(list(deeds), list(deeds.values()))[0]()
        except OSError:
            self.connect()


def fuzzes(seed: int) -> None:
    """Takes a hundred steps for each line of input, and prints the cap that it then reads."""
    open_gpu()
    fuzzer = Fuzzer(seed)
    for _ in sys.stdin:
        for _ in range(100):
            fuzzer.step()
        print(struct.unpack_from("q", fuzzer.limits, CAP_AT)[0] >> 20)


def count_descriptors(pids) -> int:
    return sum(len(list(Path(f"/proc/{pid}/fd").iterdir())) for pid in pids)


@pytest.mark.sanitized
def test_the_agent_the_scheduler_and_a_neighbour_come_through_unharmed(node):
    neighbour = Remote(node.run("--name good --memory 2000Mi", serve))
    pids = node.agent.pid, node.scheduler_pid()
    eventually(lambda: node.use("good"))
    before = count_descriptors(pids)
    flags = "--no-shim --cores 50 --memory 1000Mi --name"
    fuzzers = [node.run(f"{flags} bad-{seed}", fuzzes, seed) for seed in range(2)]
    for _ in range(40):
        for fuzzer in fuzzers:
            fuzzer.say()
        assert neighbour(f"take({2000 - CONTEXT}), give_back()") == (True, None)
        assert neighbour("take(1500)") == REFUSED
        assert [fuzzer.line() for fuzzer in fuzzers] == ["1000"] * 2
        assert node.client.exchange("GET", "/v1/tenants", None)[0] == 200
    assert node.cli("status").returncode == node.cli("events").returncode == 0
    [gpu] = node.client.request("GET", "/v1/gpus")["gpus"]
    assert "internal_errors" not in gpu["anomalies"]
    assert node.scheduler_pid() == pids[1]
    for fuzzer in fuzzers:
        fuzzer.process.stdin.close()
    eventually(lambda: count_descriptors(pids) <= before)
