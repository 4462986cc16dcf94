"""Our lists of processes are pynvml's, for fewer calls and on more drivers."""

import struct
from types import SimpleNamespace

import pynvml
import pytest

from gpuwarden.gpu import library
from gpuwarden.gpu.nvml import Device
from gpuwarden.gpu.process_list import (
    COMPUTE,
    GRAPHICS,
    MPS_CLIENTS,
    SPARE_ROOM,
    Listed,
    ProcessList,
)


@pytest.fixture
def card(simulator):
    return pynvml.nvmlDeviceGetHandleByIndex(0)


def by_pynvml(card):
    listed = pynvml.nvmlDeviceGetComputeRunningProcesses(card)
    return [tuple(getattr(each, field) for field in Listed._fields) for each in listed]


def test_it_agrees_with_pynvml_as_the_list_outgrows_its_room(simulator, card):
    ours = ProcessList(COMPUTE)
    assert ours.read(card) == []
    for count in range(1, 33):
        simulator.invent_process(0, 2**32 - count, count << 40)
        assert ours.read(card) == by_pynvml(card) and len(by_pynvml(card)) == count
    simulator.hide_process_memory(0)
    assert [each.usedGpuMemory for each in ours.read(card)] == [None] * 32


def test_a_list_of_steady_length_takes_one_call(simulator, card, monkeypatch):
    for pid in range(1, SPARE_ROOM + 2):
        simulator.invent_process(0, pid, 1)
    call, calls, ours = getattr(library.loaded(), COMPUTE), [], ProcessList(COMPUTE)
    monkeypatch.setattr(library.loaded(), COMPUTE, lambda *given: calls.append(1) or call(*given))
    first = ours.read(card)
    assert len(calls) == 2
    assert ours.read(card) == first and len(calls) == 3


@pytest.mark.parametrize(
    "code", [pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_INSUFFICIENT_SIZE]
)
def test_a_failure_is_never_an_empty_list(simulator, card, code):
    simulator.fail_nvml("nvmlDeviceGetComputeRunningProcesses", code)
    with pytest.raises(pynvml.NVMLError) as raised:
        ProcessList(COMPUTE).read(card)
    assert raised.value.value == code


def test_a_list_that_the_driver_lacks_fails_as_in_pynvml(card):
    with pytest.raises(pynvml.NVMLError_FunctionNotFound):
        ProcessList(COMPUTE.replace("_v3", "_v99")).read(card)


PROTECTED_MEMORY = "nvmlDeviceGetConfComputeMemSizeInfo"
DETAILS = "nvmlDeviceGetRunningProcessDetailList"
NO_INSTANCE = 2**32 - 1


def listing(pids, width):
    def call(_, count, entries):
        room, count._obj.value = count._obj.value, len(pids)
        if room < len(pids):
            return pynvml.NVML_ERROR_INSUFFICIENT_SIZE
        for place, pid in enumerate(pids):
            entry = struct.pack("IQIIQ", pid, pid << 10, NO_INSTANCE, NO_INSTANCE, 7)[:width]
            entries[place * width : (place + 1) * width] = entry  # Raises past the end.
        return pynvml.NVML_SUCCESS

    return call


@pytest.mark.parametrize("count", [SPARE_ROOM, 27])
@pytest.mark.parametrize(
    ("exports", "width"),
    [((), 24), ((PROTECTED_MEMORY,), 32), ((PROTECTED_MEMORY, DETAILS), 24)],
    ids=["525", "early 535", "later"],
)
def test_every_list_is_read_in_its_drivers_layout(simulator, monkeypatch, exports, width, count):
    # Above the kernel's largest pid, so that none is a process of this machine.
    compute, graphics, clients = (range(n << 23, (n << 23) + count) for n in (1, 2, 3))
    calls = {COMPUTE: compute, GRAPHICS: graphics, MPS_CLIENTS: clients}
    exported = {name: listing(p, width) for name, p in (calls | dict.fromkeys(exports, ())).items()}
    device = Device(0)
    device.identify()
    monkeypatch.setattr(library, "loaded", lambda: SimpleNamespace(**exported))
    reading = device.read_processes()
    assert reading.processes == {pid: pid << 10 for pid in (*compute, *graphics, *clients)}
    assert reading.mps_clients == set(clients)
