"""Streams that wait on words of host memory, and write them."""

import fcntl
import os
import signal
import statistics
import time
from pathlib import Path

import pytest

from sim import tenants
from sim.harness import MS, finish, refused
from sim.tenants import on_gpu
from sim.words import EQ, GEQ, WAIT, WRITE, Words, batch

pytestmark = pytest.mark.sanitized


@pytest.fixture
def memfd():
    descriptor = os.memfd_create("words")
    yield f"/proc/{os.getpid()}/fd/{descriptor}"
    os.close(descriptor)


def await_true(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def fenced_kernel(path, mark):
    cuda, spin = on_gpu()
    words = Words(path)
    gate = words.register(cuda)
    batch(cuda, (WAIT, gate, 1, EQ), (WRITE, gate + 4 * mark, 1, 0))
    cuda.launch(spin, 50 * MS)
    batch(cuda, (WRITE, gate + 4 * mark, 2, 0))
    print("queued")
    signal.pause()


@pytest.mark.parametrize("wakes", [True, False])
def test_a_fence_holds_a_stopped_client_until_its_word_opens(simulator, clients, memfd, wakes):
    words = Words(memfd)
    stopped, killed = (clients.start_ready(fenced_kernel, memfd, mark) for mark in (1, 2))
    stopped.send_signal(signal.SIGSTOP)
    killed.kill()
    killed.wait()
    await_true(lambda: words.wake() == 1)  # The server listens for one client, and not the other.
    assert (simulator.busy_seconds(), words.values[1]) == (0, 0)

    opened = time.monotonic()
    words.values[0] = 1
    if wakes:
        words.wake()
    await_true(lambda: words.values[1] == 2)
    assert time.monotonic() - opened > 0.049
    assert simulator.busy_seconds() == pytest.approx(0.05)
    assert words.values[2] == 0


def compare_across_the_wrap():
    cuda, _ = on_gpu()
    words = Words()
    gate = words.register(cuda)
    words.values[0] = 0xFFFFFFF0
    batch(cuda, (WAIT, gate, 0xFFFFFFFE, GEQ), (WRITE, gate + 4, 7, 0), (WAIT, gate, 2, EQ))
    assert not cuda.stream_done() and words.values[1] == 0
    words.values[0] = 3
    await_true(lambda: words.values[1] == 7)
    assert not cuda.stream_done()
    words.values[0] = 2
    cuda.synchronize()


def test_waits_compare_as_the_driver_does_in_private_memory_too(clients):
    clients.run(compare_across_the_wrap)


def register_twice(path):
    cuda, _ = on_gpu()
    first, second = Words(path), Words(path)
    kept = first.register(cuda)
    with refused("HOST_MEMORY_ALREADY_REGISTERED"):
        first.register(cuda)
    context = cuda.create_context()
    lost = second.register(cuda)
    batch(cuda, (WAIT, lost, 1, EQ))
    cuda.destroy_context(context)
    with refused("INVALID_VALUE"):
        batch(cuda, (WRITE, lost, 1, 0))
    with refused("HOST_MEMORY_NOT_REGISTERED"):
        cuda.call("cuMemHostUnregister", second.host)
    batch(cuda, (WRITE, kept, 5, 0))
    cuda.call("cuMemHostUnregister", first.host)
    assert second.values[0] == 5
    second.register(cuda)


def test_a_registration_ends_with_its_context(clients, memfd):
    clients.run(register_twice, memfd)


def time_openings(path, wakes):
    """Print the median seconds from a store until the stream has gone on, by the card's clock."""
    cuda, _ = on_gpu()
    words = Words(path)
    gate, other = words.register(cuda), cuda.create_stream()
    opened, passed = cuda.create_event(), cuda.create_event()
    delays = []
    for ticket in range(1, 42):
        batch(cuda, (WRITE, gate + 4, ticket, 0), (WAIT, gate, ticket, EQ))
        cuda.record(passed)
        time.sleep(0.003)
        assert not cuda.event_done(passed)
        cuda.record(opened, other)
        cuda.synchronize_event(opened)
        words.values[0] = ticket
        if wakes:
            words.wake()
        cuda.synchronize_event(passed)
        delays.append(cuda.elapsed_seconds(opened, passed))
    print(statistics.median(delays))


@pytest.mark.parametrize("wakes", [True, False])
def test_a_stream_goes_on_soon_after_a_store(clients, memfd, wakes):
    assert 0 < float(clients.run(time_openings, memfd, wakes)) < 0.001


def test_a_waiting_stream_costs_a_neighbour_nothing(simulator, clients, memfd):
    clients.start_ready(fenced_kernel, memfd, 1)
    clients.start_ready(tenants.queue_work, 60)
    before, began = simulator.busy_seconds(), time.monotonic()
    time.sleep(0.5)
    elapsed = time.monotonic() - began
    assert simulator.busy_seconds() - before >= elapsed


def register_a_locked_file(path):
    cuda, _ = on_gpu()
    words = Words(path)
    with Path(path).open("r+b") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        words.register(cuda)
        print("registered")
        signal.pause()


def test_registering_keeps_the_record_locks_of_the_process(clients, memfd):
    clients.start_ready(register_a_locked_file, memfd)
    with Path(memfd).open("r+b") as file, pytest.raises(BlockingIOError):
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def meet_refusals():
    cuda, _ = on_gpu()
    gate = (words := Words()).register(cuda)
    print("registered")
    input()
    with refused("NOT_SUPPORTED"):
        Words().register(cuda)
    with refused("NOT_SUPPORTED"):
        batch(cuda, (WRITE, gate, 1, 0))
    cuda.use_device(1)
    batch(cuda, (WRITE, gate, 2, 0))
    cuda.synchronize()
    assert words.values[0] == 2


def test_a_card_can_refuse_registration_and_memory_operations(simulator, clients):
    client = clients.start_ready(meet_refusals)
    simulator.refuse_host_registration(0)
    simulator.refuse_stream_memory_operations(0)
    finish(client, "\n")
