"""Each way to ask NVML who is on the first card, and how busy it is."""

import ctypes
import struct

import pynvml

COMPUTE = "nvmlDeviceGetComputeRunningProcesses"
SMI_TABLE = bytes.fromhex("c4fe3e6cc98f6c4ea327ee696e12f7c4")
SMI_COMPUTE, SMI_ENTRY, SMI_NAME_AT = 213, 4128, 32


def _card():
    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetHandleByIndex(0)


def _entries(call, size: int, room: int = 250) -> list[bytes]:
    count, entries = ctypes.c_uint(room), ctypes.create_string_buffer(room * size)
    assert call(_card(), ctypes.byref(count), entries) == pynvml.NVML_SUCCESS
    return [entries[at * size : (at + 1) * size] for at in range(count.value)]


def _sizes(entries: list[bytes]) -> dict[int, int]:
    return {pid: size >> 20 for pid, size in (struct.unpack_from("IQ", each) for each in entries)}


def smi_entries() -> list[bytes]:
    """As nvidia-smi gets them."""
    _card()
    table = ctypes.POINTER(ctypes.c_void_p)()
    assert pynvml.nvmlLib.nvmlInternalGetExportTable(ctypes.byref(table), SMI_TABLE) == 0
    call = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 3)(table[SMI_COMPUTE])
    return _entries(call, SMI_ENTRY)


def smi_names() -> list[str]:
    return sorted(entry[SMI_NAME_AT:].rstrip(b"\0").decode() for entry in smi_entries())


def listed() -> dict[int, int]:
    """MiB by pid, which every form of the list must agree on while it stands still."""
    while (forms := _forms()) != _forms():
        pass
    assert forms == forms[:1] * 5, forms
    return forms[0]


def _forms() -> list[dict[int, int]]:
    card, library = _card(), pynvml.nvmlLib
    details = pynvml.nvmlDeviceGetRunningProcessDetailList(card, pynvml.nvmlProcessDetailList_v1, 0)
    forms = [
        {each.pid: each.usedGpuMemory >> 20 for each in found}
        for found in (pynvml.nvmlDeviceGetComputeRunningProcesses(card), details)
    ]
    forms += [_sizes(_entries(library[COMPUTE + v], size)) for v, size in (("", 16), ("_v2", 24))]
    forms.append(_sizes(smi_entries()))
    return forms


def room_asked_for(room: int) -> tuple[int, int]:
    """The status and the count, given an array of that length."""
    card, count = _card(), ctypes.c_uint(room)
    entries = ctypes.create_string_buffer(24 * room)
    return pynvml.nvmlLib[COMPUTE + "_v3"](card, ctypes.byref(count), entries), count.value


def sampled() -> list[list[int]]:
    """The pids that have samples, by each of the two calls."""

    def pids(call) -> list[int]:
        try:
            return sorted(sample.pid for sample in call(_card(), 0))
        except pynvml.NVMLError_NotFound:
            return []

    return [
        pids(pynvml.nvmlDeviceGetProcessUtilization),
        pids(pynvml.nvmlDeviceGetProcessesUtilizationInfo),
    ]


def utilization() -> list[int]:
    """The rate, and the newest sample."""
    _, samples = pynvml.nvmlDeviceGetSamples(_card(), pynvml.NVML_GPU_UTILIZATION_SAMPLES, 0)
    return [pynvml.nvmlDeviceGetUtilizationRates(_card()).gpu, samples[-1].sampleValue.uiVal]
