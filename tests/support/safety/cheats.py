"""Tenants that misuse the pages that the agent gives them."""

import ctypes
import itertools
import mmap
import os
import platform
import random
import socket
import threading
import time
from contextlib import suppress

from gpuwarden.enforce.contract import Counters, Gate
from gpuwarden.host.paths import Paths
from programs import MS, open_gpu
from safety.gates import counters_of

SYS_FUTEX, FUTEX_WAKE = {"x86_64": 202, "aarch64": 98}[platform.machine()], 1


def connect() -> tuple[socket.socket, list[int]]:
    """As a shim would. The descriptors are of its limits, its counters and its bell."""
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    connection.connect(str(Paths.from_environment().shim_socket))
    return connection, socket.recv_fds(connection, 64, 3)[1]


def _launch_beside(misdeed, every: float) -> None:
    def repeat() -> None:
        while True:
            misdeed()
            time.sleep(every)

    cuda, spin = open_gpu()
    threading.Thread(target=repeat, daemon=True).start()
    print("ready")
    while True:
        for _ in range(4):
            cuda.launch(spin, 2 * MS)
        cuda.synchronize()


def counts_nothing() -> None:
    """It has no shim."""
    _connection, _ = connect()
    _launch_beside(lambda: None, every=60)


def counts_garbage() -> None:
    """It has no shim, and scribbles on its gates for three cards and on the words after them."""
    _connection, (_, counters, bell) = connect()
    memory, numbers = mmap.mmap(counters, 0), random.Random(1)
    os.set_blocking(bell, False)

    def scribble() -> None:
        for begin, end in (
            (0, 3 * ctypes.sizeof(Gate)),
            (Counters.beat.offset, Counters.gpus.offset),
        ):
            memory[begin:end] = numbers.randbytes(end - begin)
        with suppress(BlockingIOError):
            os.write(bell, b"\0")

    _launch_beside(scribble, every=0.01)


def holds_its_gate_open(gpu: int) -> None:
    """It has the shim."""
    open_gpu()
    gate = counters_of(os.getpid()).gates[gpu]
    libc = ctypes.CDLL(None)

    def reopen() -> None:
        if gate.shut:
            gate.shut = 0
            libc.syscall(SYS_FUTEX, ctypes.byref(gate), FUTEX_WAKE, 1 << 30)

    _launch_beside(reopen, every=0.0005)


def feigns_work(gpu: int) -> None:
    """It has a context and no shim, launches nothing, and shows one batch after another."""
    open_gpu()
    _connection, (_, counters, bell) = connect()
    pages = Counters.from_buffer(mmap.mmap(counters, 0))
    gate, stream = pages.gates[gpu], pages.gates[gpu].streams[0]
    pages.gates_used, gate.streams_used, stream.owner = 1 << gpu, 1, 2**64 - 1
    os.write(bell, b"\0")
    print("ready")
    for ticket in itertools.count(64, 64):
        stream.begun = stream.ended = stream.passed = ticket
        gate.asleep = 0
        time.sleep(0.002)
