"""What swap relies on: whole contents, illegal addresses, the link, sharing and checkpoints."""

import os
import select
import signal
import socket
import threading
import time
from ctypes import c_void_p

import pytest

from gpuwarden.sim import SimulatedGpu, Simulator
from memory import calls, sharing
from memory.calls import CHUNK, MIB, PAGE, PointerAttribute
from memory.sharing import ProcessState
from sim.green import green_context, green_stream
from sim.harness import MS, card_used_mib, finish, refused, with_context
from sim.words import Words

pytestmark = pytest.mark.sanitized

CONTEXT_MIB = 64  # Enough multiprocessors for a green context.


@pytest.fixture
def simulator(tmp_path):
    simulator = Simulator(tmp_path / "sim")
    simulator.start([SimulatedGpu(1024, context_mib=CONTEXT_MIB, contents=True, link_gbps=0.1)] * 2)
    yield simulator
    simulator.stop()
    assert (simulator.directory / "server.log").read_text() == ""


def mapped(cuda, handle, address=None):
    address = address or calls.reserve_addresses(cuda, PAGE)
    calls.map_handle(cuda, address, PAGE, handle)
    calls.set_access(cuda, address, PAGE)
    return address


def hold(cuda, stream):
    """Hold a stream until the function that this returns is called."""
    gate = Words()
    cuda.call("cuStreamWaitValue32_v2", c_void_p(stream), c_void_p(gate.register(cuda)), 1, 1)
    return lambda: gate.values.__setitem__(0, 1)


def keep_data():
    cuda = with_context()
    stream, data = cuda.create_stream(), os.urandom(2 * PAGE)
    virtual = calls.reserve_addresses(cuda, 3 * PAGE)
    handles = [calls.create_handle(cuda, PAGE) for _ in range(2)]
    for index, handle in enumerate(handles):
        mapped(cuda, handle, virtual + index * PAGE)
    graph, in_graph = calls.capture_allocation(cuda, len(data), stream, freed=False)
    cuda.launch_graph(cuda.instantiate(graph), stream)
    pooled = calls.allocate_async(cuda, len(data), stream)
    route = [cuda.allocate(len(data)), pooled, in_graph, virtual]
    host, at = calls.pinned_memory(cuda, len(data))
    cuda.write(route[0], data)
    release = hold(cuda, stream)
    for source, target in zip(route, [*route[1:], at], strict=True):
        calls.copy_async(cuda, target, source, len(data), stream)
    assert not any(host[:64])
    release()
    cuda.synchronize()
    assert host[:] == data

    alias = mapped(cuda, handles[1])
    calls.fill_async(cuda, virtual + PAGE - 1, 7, 3)
    assert cuda.read(alias, 4) == b"\7\7" + data[PAGE + 2 : PAGE + 4]
    with refused("INVALID_VALUE"):
        calls.fill_async(cuda, virtual, 0, 2 * PAGE + 1)

    calls.unmap(cuda, virtual, PAGE)
    calls.release_handle(cuda, handles[0])
    with refused("INVALID_VALUE"):
        calls.copy_async(cuda, at, virtual, 8)
    assert calls.create_handle(cuda, PAGE) == handles[0]
    calls.map_handle(cuda, virtual, PAGE, handles[0])
    assert calls.access_flags(cuda, virtual) == 0
    with refused("INVALID_VALUE"):
        cuda.read(virtual, 8)
    calls.set_access(cuda, virtual, PAGE)
    assert cuda.read(virtual, 8) == b"\xa5" * 8

    calls.free_async(cuda, pooled)
    cuda.synchronize()
    assert calls.allocate_async(cuda, CHUNK) == pooled
    assert cuda.read(pooled, 8) == b"\xa5" * 8


def test_data_belongs_to_physical_memory_and_moves_in_stream_order(clients):
    clients.run(keep_data)


def touch_illegal_addresses():
    cuda = with_context()
    for case in ("kernel", "graph", "queued copy", "running kernel", "no access", "trimmed"):
        cuda.create_context()
        stream, kernel = cuda.create_stream(), cuda.kernel("accumulate")
        handle = calls.create_handle(cuda, PAGE)
        cell = mapped(cuda, handle)
        cuda.begin_capture(stream)
        calls.fill_async(cuda, cell, 1, 8, stream)
        graph = cuda.instantiate(cuda.end_capture(stream))
        if case == "queued copy":
            release = hold(cuda, stream)
            calls.copy_async(cuda, cuda.allocate(8), cell, 8, stream)
        if case == "running kernel":
            cuda.launch(kernel, cell, 1, 60_000 * MS, stream=stream)
        calls.unmap(cuda, cell, PAGE)
        if case == "queued copy":
            release()
        elif case == "running kernel":
            mapped(cuda, handle, cell)
        elif case == "graph":
            cuda.launch_graph(graph, stream)
        else:
            if case == "no access":
                calls.map_handle(cuda, cell, PAGE, handle)
            if case == "trimmed":
                cuda.free(cell := calls.allocate_async(cuda, 8))
            cuda.launch(kernel, cell, 1, 0)
        for _ in range(2):
            with refused("ILLEGAL_ADDRESS"):
                cuda.synchronize()


def test_work_on_an_illegal_address_is_a_sticky_fault(clients):
    clients.run(touch_illegal_addresses)


def reach_a_peer():
    cuda = with_context(1)
    peer, pool = cuda.use_device(1), calls.default_pool(cuda)
    plain, pooled = cuda.allocate(8), calls.allocate_async(cuda, 8)
    virtual = mapped(cuda, calls.create_handle(cuda, PAGE))
    assert sharing.can_access_peer(cuda, 0, 1)
    assert not sharing.can_access_peer(cuda, 0, 0)

    def touch(cell):
        cuda.launch(cuda.kernel("accumulate"), cell, 1, 0)
        cuda.synchronize()

    for cell in (plain, pooled, virtual):
        cuda.create_context(0)
        sharing.enable_peer(cuda, peer)
        touch(plain)
        if cell == plain:
            sharing.disable_peer(cuda, peer)
        with refused("ILLEGAL_ADDRESS"):
            touch(cell)
    cuda.create_context(0)
    calls.set_access(cuda, virtual, PAGE)
    calls.set_pool_access(cuda, pool)
    touch(virtual)
    touch(pooled)


def test_a_kernel_needs_leave_to_reach_another_card(clients):
    clients.run(reach_a_peer)


def ask_about_memory():
    cuda = with_context()
    context, pool = cuda.use_device(), calls.default_pool(cuda)
    plain, pooled = cuda.allocate(100), calls.allocate_async(cuda, 100)
    reserved = calls.reserve_addresses(cuda, 2 * PAGE)
    handle = calls.create_handle(cuda, PAGE, shareable=True)
    virtual = mapped(cuda, handle, reserved + PAGE)

    def ask(address, names):
        return [calls.pointer_attribute(cuda, address, PointerAttribute[n]) for n in names.split()]

    names = "CONTEXT RANGE_START RANGE_SIZE MAPPED IPC_CAPABLE HANDLE_TYPES POOL"
    assert ask(plain + 9, names) == [context, plain, 100, 1, 1, 0, 0]
    assert ask(pooled + 9, names) == [0, pooled, 100, 1, 0, 0, pool]
    assert ask(virtual + 9, names) == [0, reserved, 2 * PAGE, 1, 0, 1, 0]
    assert ask(reserved, "MAPPED") == [0]
    assert calls.address_range(cuda, virtual + 9) == (virtual, PAGE)
    assert calls.handle_properties(cuda, handle) == (calls.Location.DEVICE, 0, 1)
    ids = [ask(address, "BUFFER_ID")[0] for address in (plain, pooled, virtual)]
    calls.unmap(cuda, virtual, PAGE)
    assert len({*ids, *ask(mapped(cuda, handle, virtual), "BUFFER_ID")}) == 4
    with refused("INVALID_VALUE"):
        calls.retain_handle(cuda, plain)
    for address in (pooled, virtual):
        with refused("INVALID_VALUE"):
            sharing.ipc_handle(cuda, address)
    with refused("INVALID_VALUE"):
        sharing.export_handle(cuda, calls.create_handle(cuda, PAGE))


def test_pointer_queries_tell_the_kinds_apart(clients):
    clients.run(ask_about_memory)


def record_a_context():
    cuda = with_context()
    context, event, other = cuda.use_device(), cuda.create_event(), cuda.create_stream()
    release = hold(cuda, green_stream(cuda, green_context(cuda, 8)))
    calls.record_context(cuda, context, event)
    cuda.launch(cuda.kernel(), MS, stream=other)
    cuda.synchronize_stream(other)
    assert not cuda.event_done(event)
    release()
    cuda.synchronize_event(event)
    cuda.begin_capture(other)
    with refused("STREAM_CAPTURE_UNSUPPORTED"):
        calls.record_context(cuda, context, event)
    with refused("STREAM_CAPTURE_INVALIDATED"):
        cuda.end_capture(other)


def test_a_context_event_follows_all_of_its_work(clients):
    clients.run(record_a_context)


def use_the_link():
    cuda = with_context()
    size = 1_000_000  # 10 ms
    device, (_host, host) = cuda.allocate(size), calls.pinned_memory(cuda, size)
    first, second = cuda.create_stream(), cuda.create_stream()
    start, end = cuda.create_event(), cuda.create_event()
    for other_way, seconds in [((device, host), 0.01), ((host, device), 0.02)]:
        release = hold(cuda, first)
        cuda.record(start, first)
        cuda.stream_wait_event(second, start)
        calls.copy_async(cuda, host, device, size, first)
        calls.copy_async(cuda, *other_way, size, second)
        cuda.record(end, first)
        release()
        cuda.synchronize()
        assert cuda.elapsed_seconds(start, end) == pytest.approx(seconds, rel=0.01)


def test_transfers_share_a_link_in_each_direction(clients):
    clients.run(use_the_link)


def lend(channel):
    cuda = with_context()
    plain, handle = cuda.allocate(PAGE), calls.create_handle(cuda, PAGE, shareable=True)
    virtual = mapped(cuda, handle)
    cuda.write(plain + MIB, b"plain")
    cuda.write(virtual + MIB, b"virtual")
    socket.send_fds(
        channel, [sharing.ipc_handle(cuda, plain)], [sharing.export_handle(cuda, handle)]
    )
    channel.recv(1)
    assert cuda.read(plain, 2) == cuda.read(virtual, 2) == b"ok"


def borrow():
    channel, other = socket.socketpair()
    if not (lender := os.fork()):
        return lend(other)
    other.close()
    cuda = with_context()
    name, (descriptor,), *_ = socket.recv_fds(channel, 64, 1)
    plain, handle = sharing.ipc_open(cuda, name), sharing.import_handle(cuda, descriptor)
    virtual = mapped(cuda, handle)
    assert cuda.read(plain + MIB, 5) == b"plain"
    for address in (plain, virtual):
        cuda.write(address, b"ok")
    sharing.ipc_close(cuda, plain)
    channel.send(b".")
    assert os.waitpid(lender, 0)[1] == 0
    assert cuda.read(virtual + MIB, 7) == b"virtual"
    calls.unmap(cuda, virtual, PAGE)
    calls.release_handle(cuda, handle)
    assert card_used_mib() == CONTEXT_MIB + 2
    os.close(descriptor)
    assert card_used_mib() == CONTEXT_MIB
    return None


def test_two_processes_see_the_same_bytes(clients):
    clients.run(borrow)


def answer_when_asked():
    cuda = with_context()
    cell = cuda.allocate(600 * MIB)
    cuda.write(cell, b"kept")
    cuda.launch(cuda.kernel("wait_flag"), 1)
    print("ready")
    input()
    print(cuda.read(cell, 4).decode())
    signal.pause()


def park(pid):
    cuda = with_context()
    with refused("NOT_READY"):
        sharing.lock_process(cuda, pid, timeout_ms=10)
    with refused("ILLEGAL_STATE"):
        sharing.checkpoint_process(cuda, pid)
    cuda.launch(cuda.kernel("set_flag"), 1)
    sharing.lock_process(cuda, pid)
    sharing.checkpoint_process(cuda, pid)
    assert card_used_mib() == CONTEXT_MIB
    print("parked")
    input()
    ballast = cuda.allocate(600 * MIB)
    hung = threading.Thread(target=cuda.library.cuCheckpointProcessRestore, args=(pid, None))
    hung.daemon = True
    hung.start()
    time.sleep(0.1)
    assert hung.is_alive()
    assert sharing.process_state(cuda, pid) == ProcessState.CHECKPOINTED
    cuda.free(ballast)
    sharing.restore_process(cuda, pid)
    assert sharing.process_state(cuda, pid) == ProcessState.LOCKED
    sharing.unlock_process(cuda, pid)


def test_a_checkpointed_process_waits_and_keeps_its_data(clients):
    job = clients.start_ready(answer_when_asked)
    parker = clients.start_ready(park, job.pid)
    print(file=job.stdin, flush=True)
    assert not select.select([job.stdout], [], [], 0.1)[0]
    finish(parker, "\n")
    assert job.stdout.readline() == "kept\n"
