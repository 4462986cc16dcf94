"""A kernel that faults."""

import pytest

from sim.harness import MS, refused
from sim.tenants import on_gpu
from sim.words import EQ, WAIT, WRITE, Words, batch

pytestmark = pytest.mark.sanitized


def fault_and_start_again():
    cuda, spin = on_gpu()
    held, event, words = cuda.create_stream(), cuda.create_event(), Words()
    word = words.register(cuda)
    batch(cuda, (WAIT, word, 1, EQ), (WRITE, word + 4, 1, 0), stream=held)
    cuda.launch(spin, 100 * MS, stream=held)
    cuda.launch(cuda.kernel("fault"), 2 * MS)
    for call in (
        lambda: cuda.synchronize_stream(held),
        cuda.synchronize,
        cuda.stream_done,
        lambda: cuda.event_done(event),
        lambda: cuda.launch(spin, MS),
    ):
        with refused("ILLEGAL_ADDRESS"):
            call()
    assert words.values[1] == 0

    cuda.reset_device()
    cuda, spin = on_gpu()
    cuda.launch(spin, 3 * MS)
    cuda.synchronize()


def test_a_fault_ends_its_contexts_work_and_lasts_until_a_reset(simulator, clients):
    clients.run(fault_and_start_again)
    assert simulator.busy_seconds() == 0.005
