"""Clients, owners and the server may each go away at any moment."""

import ctypes
import os
import resource
import signal
import socket
import threading
import time
from pathlib import Path

import pynvml
import pytest

from gpuwarden.errors import UserError
from gpuwarden.sim import SimulatedGpu, Simulator
from sim import tenants
from sim.harness import MS, Clients, finish, refused
from waiting import eventually


def call_without_pause():
    cuda, spin = tenants.on_gpu()

    def hammer():
        cuda.use_device()
        stream, event = cuda.create_stream(), cuda.create_event()
        while True:
            cuda.launch(spin, 10_000, stream=stream)
            cuda.record(event, stream)
            cuda.free(cuda.allocate(1 << 30))
            cuda.synchronize_event(event)

    threading.Thread(target=hammer).start()
    print("ready")
    hammer()


def start_while_descriptors_are_in_flight():
    unread, sender = socket.socketpair()
    socket.send_fds(sender, [b"x"], [0] * 200)
    resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
    version_3, no_capabilities = (ctypes.c_uint32 * 2)(0x20080522), (ctypes.c_uint32 * 6)()
    assert ctypes.CDLL(None).capset(version_3, no_capabilities) == 0  # as in a container
    threading.Timer(0.3, unread.close).start()
    tenants.on_gpu()
    print("started")


def test_a_client_starts_though_its_user_has_too_many_descriptors_in_flight(clients):
    assert clients.run(start_while_descriptors_are_in_flight).strip() == "started"


def test_a_client_stopped_or_killed_in_mid_call_holds_up_nobody(simulator, clients, cards):
    neighbour = clients.start_ready(tenants.load, "steady")
    victim = clients.start_ready(call_without_pause)

    def await_progress(process, seconds):
        goal = simulator.busy_seconds(pid=process.pid) + seconds
        eventually(lambda: simulator.busy_seconds(pid=process.pid) > goal)

    for _ in range(20):
        victim.send_signal(signal.SIGSTOP)
        await_progress(neighbour, 0.01)
        victim.send_signal(signal.SIGCONT)
        await_progress(victim, 50e-6)
    victim.kill()
    victim.wait()
    await_progress(neighbour, 0.01)
    listed = pynvml.nvmlDeviceGetComputeRunningProcesses(cards[0])
    assert [process.pid for process in listed] == [neighbour.pid]


def queue_work_and_fork():
    cuda, spin = tenants.on_gpu()
    cuda.allocate(1 << 30)
    cuda.launch(spin, 60_000 * MS)
    if os.fork():
        signal.pause()
    with refused("NOT_INITIALIZED"):
        cuda.synchronize()
    print("forked")
    os.read(0, 1)


def test_a_dead_clients_queue_and_memory_go_though_its_child_lives(simulator, clients, cards):
    clients.start_ready(queue_work_and_fork).kill()
    eventually(lambda: pynvml.nvmlDeviceGetMemoryInfo(cards[0]).used == 0)
    busy = simulator.busy_seconds()
    time.sleep(0.05)
    assert simulator.busy_seconds() == busy > 0


def wait_for_ever():
    cuda, _ = tenants.on_gpu()
    cuda.launch(cuda.kernel("wait_flag"), 1)
    print("ready")
    with refused("DEVICE_UNAVAILABLE"):
        cuda.synchronize()


def test_a_waiting_client_notices_that_the_server_has_gone(simulator, clients):
    waiter = clients.start_ready(wait_for_ever)
    eventually(lambda: simulator.busy_seconds() > 0.05)
    simulator.stop()
    finish(waiter)


def own_a_simulator(directory):
    simulator = Simulator(Path(directory))
    assert simulator.start()
    print("started")
    signal.pause()


def is_running(simulator):
    try:
        simulator.busy_seconds()
    except UserError:
        return False
    return True


def test_the_server_lives_as_long_as_an_owner_or_a_client(simulator, tmp_path):
    used, unused = Simulator(tmp_path / "used"), Simulator(tmp_path / "unused")
    clients = Clients(used)
    try:
        owners = [
            clients.start_ready(own_a_simulator, str(each.directory)) for each in (used, unused)
        ]
        clients.start_ready(tenants.queue_work, 0)
        for owner in owners:
            owner.kill()
            owner.wait()
        eventually(lambda: not is_running(unused))
        assert is_running(used)
        assert is_running(simulator)
    finally:
        clients.close()
        used.stop()


def test_start_attaches_and_a_restart_keeps_uuids(simulator, cards):
    uuid = pynvml.nvmlDeviceGetUUID(cards[0])
    assert not Simulator(simulator.directory).start()
    assert pynvml.nvmlDeviceGetCount() == 2
    simulator.stop()
    assert simulator.start()
    assert pynvml.nvmlDeviceGetCount() == 1
    assert pynvml.nvmlDeviceGetUUID(cards[0]) == uuid


def test_a_bad_card_is_refused(tmp_path):
    with pytest.raises(UserError, match="speed above 0"):
        Simulator(tmp_path / ("long" * 40)).start([SimulatedGpu(speed=0)])
