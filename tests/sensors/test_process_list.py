"""Our list of compute processes is pynvml's, for fewer calls."""

import pynvml
import pytest

from gpuwarden.gpu.process_list import CALL, SPARE_ROOM, ComputeList, Listed


@pytest.fixture
def card(simulator):
    return pynvml.nvmlDeviceGetHandleByIndex(0)


def by_pynvml(card):
    listed = pynvml.nvmlDeviceGetComputeRunningProcesses(card)
    return [tuple(getattr(each, field) for field in Listed._fields) for each in listed]


def test_it_agrees_with_pynvml_as_the_list_outgrows_its_room(simulator, card):
    ours = ComputeList()
    assert ours.read(card) == []
    for count in range(1, 33):
        simulator.invent_process(0, 2**32 - count, count << 40)
        assert ours.read(card) == by_pynvml(card) and len(by_pynvml(card)) == count
    simulator.hide_process_memory(0)
    assert [each.usedGpuMemory for each in ours.read(card)] == [None] * 32


def test_a_list_of_steady_length_takes_one_call(simulator, card, monkeypatch):
    for pid in range(1, SPARE_ROOM + 2):
        simulator.invent_process(0, pid, 1)
    call, calls, ours = pynvml._nvmlGetFunctionPointer(CALL), [], ComputeList()
    monkeypatch.setitem(
        pynvml._nvmlGetFunctionPointer_cache, CALL, lambda *given: calls.append(1) or call(*given)
    )
    first = ours.read(card)
    assert len(calls) == 2
    assert ours.read(card) == first and len(calls) == 3


@pytest.mark.parametrize(
    "code", [pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_INSUFFICIENT_SIZE]
)
def test_a_failure_is_never_an_empty_list(simulator, card, code):
    simulator.fail_nvml("nvmlDeviceGetComputeRunningProcesses", code)
    with pytest.raises(pynvml.NVMLError) as raised:
        ComputeList().read(card)
    assert raised.value.value == code
