"""A stream takes only so many entries."""

import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from sim.tenants import on_gpu
from sim.words import EQ, WAIT, Words, batch
from waiting import eventually

pytestmark = pytest.mark.sanitized


def overfill_a_stream():
    cuda, spin = on_gpu()
    context, full, other = cuda.use_device(), cuda.create_stream(), cuda.create_stream()
    cuda.begin_capture(full)
    for _ in range(10):
        cuda.launch(spin, 1000, stream=full)
    graph = cuda.instantiate(cuda.end_capture(full))
    words = Words()
    batch(cuda, (WAIT, words.register(cuda), 1, EQ), stream=full)
    for _ in range(1019):
        cuda.launch_graph(graph, full)

    with ThreadPoolExecutor(3, initializer=cuda.set_context, initargs=[context]) as threads:
        began = time.process_time()
        held = [threads.submit(cuda.launch, spin, 1000, stream=full)]
        eventually(lambda: time.process_time() - began > 0.1, 5)
        held += [threads.submit(cuda.allocate, 8), threads.submit(cuda.stream_done, other)]
        cuda.launch(spin, 1000, stream=other)
        cuda.synchronize_stream(other)
        returned = wait(held, 0.1).done
        words.values[0] = 1
    assert not returned
    assert not any(call.exception() for call in held)


def test_a_launch_spins_on_a_full_stream_and_holds_up_allocations_and_queries(clients):
    clients.run(overfill_a_stream)
