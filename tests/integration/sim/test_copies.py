"""Copies and memsets, and what a pointer points at."""

import ctypes
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64, c_void_p

import pytest

from sim.harness import MS, refused
from sim.tenants import on_gpu
from sim.words import Words

pytestmark = pytest.mark.sanitized

SIZE = 1_400_000_000  # A millisecond's copy.
MEMORY_TYPE, DEVICE_ORDINAL = 2, 9
HOST, DEVICE = 1, 2


def look_up(cuda, name, per_thread):
    found = c_void_p()
    flags = c_uint64(2 if per_thread else 0)
    cuda.call("cuGetProcAddress_v2", name.encode(), byref(found), 13000, flags, None)
    return ctypes.CFUNCTYPE(c_int, *[c_uint64] * 4)(found.value)


def work_within_the_card(per_thread):
    cuda, _ = on_gpu(per_thread=per_thread)
    first, second = cuda.allocate(SIZE), cuda.allocate(SIZE)
    for form in ("", "Async"):
        cuda.write(first, bytes(8))
        cuda.write(second, bytes(8))
        for name, *arguments in [
            ("cuMemsetD32", first, 0x04030201, SIZE // 4),
            ("cuMemcpyDtoD", second, first, SIZE),
            ("cuMemsetD8", second + 3, 9, SIZE - 3),
            ("cuMemcpy", first + 1, second, SIZE - 1),
        ]:
            assert look_up(cuda, name + form, per_thread)(*arguments, 0) == 0
        assert cuda.read(first, 7) == bytes([1, 1, 2, 3, 9, 9, 9])
    with refused("INVALID_VALUE"):
        cuda.call("cuMemcpy", c_uint64(first + 1), c_uint64(second), c_size_t(SIZE))


@pytest.mark.parametrize("per_thread", [False, True])
def test_copies_and_memsets_occupy_the_card_by_their_size(simulator, clients, per_thread):
    clients.run(work_within_the_card, per_thread)
    assert simulator.busy_seconds() == pytest.approx(0.006, rel=1e-4)


def copy_through_the_host():
    cuda, _ = on_gpu()
    words, cell, stream = Words(), cuda.allocate(8), cuda.create_stream()
    host, queue = c_uint64(words.register(cuda)), c_void_p(stream)
    gate = Words()
    cuda.call("cuStreamWaitValue32_v2", queue, c_uint64(gate.register(cuda)), 1, 1)
    cuda.call("cuMemcpyHtoDAsync_v2", c_uint64(cell), host, c_size_t(8), queue)
    cuda.launch(cuda.kernel("accumulate"), cell, 1, MS, stream=stream)
    cuda.call("cuMemcpyDtoHAsync_v2", host, c_uint64(cell), c_size_t(8), queue)
    words.values[0] = 2
    gate.values[0] = 1
    pageable = c_uint64()
    cuda.call("cuMemcpyAsync", byref(pageable), c_uint64(cell), c_size_t(8), queue)
    assert pageable.value == words.values[0] == 63

    start, end = cuda.create_event(), cuda.create_event()
    cuda.record(start)
    cuda.write(cuda.allocate(55_000_000), bytes(55_000_000))
    cuda.record(end)
    cuda.synchronize()
    assert cuda.elapsed_seconds(start, end) >= 0.001


def test_host_copies_keep_their_order_and_leave_the_card_free(simulator, clients):
    clients.run(copy_through_the_host)
    assert simulator.busy_seconds() == 0.001


def replay_a_copy():
    cuda, _ = on_gpu()
    first, second = c_uint64(cuda.allocate(SIZE)), c_uint64(cuda.allocate(SIZE))
    stream = cuda.create_stream()
    cuda.begin_capture(stream)
    cuda.call("cuMemcpyDtoDAsync_v2", second, first, c_size_t(SIZE), c_void_p(stream))
    graph = cuda.instantiate(cuda.end_capture(stream))
    for _ in range(3):
        cuda.launch_graph(graph, stream)
    cuda.synchronize()


def test_a_copy_can_be_captured(simulator, clients):
    clients.run(replay_a_copy)
    assert simulator.busy_seconds() == 0.003


def ask_about_pointers():
    cuda, _ = on_gpu(1)

    def attributes(address):
        kind, ordinal = c_uint(7), c_int(7)
        asked = (c_int * 2)(MEMORY_TYPE, DEVICE_ORDINAL)
        answers = (c_void_p * 2)(ctypes.addressof(kind), ctypes.addressof(ordinal))
        cuda.call("cuPointerGetAttributes", 2, asked, answers, c_uint64(address))
        return kind.value, ordinal.value

    def memory_type(address):
        kind = c_uint()
        cuda.call("cuPointerGetAttribute", byref(kind), MEMORY_TYPE, c_uint64(address))
        return kind.value

    plain, pooled, words, pageable = cuda.allocate(64), c_uint64(), Words(), Words()
    cuda.call("cuMemAllocAsync", byref(pooled), c_size_t(64), None)
    for address, kind in [(plain + 63, DEVICE), (pooled.value, DEVICE)]:
        assert (memory_type(address), attributes(address)) == (kind, (kind, 1))
    assert memory_type(words.register(cuda)) == HOST
    cuda.free(plain)
    for address in (plain, pageable.host.value):
        assert attributes(address)[0] == 0
        with refused("INVALID_VALUE"):
            memory_type(address)


def test_a_pointer_tells_its_kind_of_memory(clients):
    clients.run(ask_about_pointers)
