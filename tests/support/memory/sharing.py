"""The driver's calls that reach other cards and other processes, over ctypes."""

from ctypes import Structure, byref, c_int, c_ubyte, c_uint, c_uint64, c_void_p
from enum import IntEnum

from gpuwarden.load.cuda import Cuda
from memory.calls import POSIX_DESCRIPTOR, _get

_LAZY_ENABLE_PEER_ACCESS = 1


class ProcessState(IntEnum):
    RUNNING = 0
    LOCKED = 1
    CHECKPOINTED = 2


class _IpcHandle(Structure):
    _fields_ = (("raw", c_ubyte * 64),)


def can_access_peer(cuda: Cuda, device: int, peer: int) -> bool:
    return bool(_get(cuda, "cuDeviceCanAccessPeer", device, peer, kind=c_int))


def enable_peer(cuda: Cuda, context: int) -> None:
    cuda.call("cuCtxEnablePeerAccess", c_void_p(context), 0)


def disable_peer(cuda: Cuda, context: int) -> None:
    cuda.call("cuCtxDisablePeerAccess", c_void_p(context))


def ipc_handle(cuda: Cuda, address: int) -> bytes:
    handle = _IpcHandle()
    cuda.call("cuIpcGetMemHandle", byref(handle), c_uint64(address))
    return bytes(handle)


def ipc_open(cuda: Cuda, handle: bytes) -> int:
    given = _IpcHandle.from_buffer_copy(handle)
    return _get(cuda, "cuIpcOpenMemHandle_v2", given, _LAZY_ENABLE_PEER_ACCESS)


def ipc_close(cuda: Cuda, address: int) -> None:
    cuda.call("cuIpcCloseMemHandle", c_uint64(address))


def export_handle(cuda: Cuda, handle: int) -> int:
    """Return a descriptor, which the caller closes."""
    arguments = (c_uint64(handle), POSIX_DESCRIPTOR, c_uint64())
    return _get(cuda, "cuMemExportToShareableHandle", *arguments, kind=c_int)


def import_handle(cuda: Cuda, descriptor: int) -> int:
    return _get(cuda, "cuMemImportFromShareableHandle", c_void_p(descriptor), POSIX_DESCRIPTOR)


def process_state(cuda: Cuda, pid: int) -> ProcessState:
    state = c_int()
    cuda.call("cuCheckpointProcessGetState", pid, byref(state))
    return ProcessState(state.value)


def lock_process(cuda: Cuda, pid: int, timeout_ms: int = 0) -> None:
    cuda.call("cuCheckpointProcessLock", pid, (c_uint * 16)(timeout_ms))


def checkpoint_process(cuda: Cuda, pid: int) -> None:
    cuda.call("cuCheckpointProcessCheckpoint", pid, None)


def restore_process(cuda: Cuda, pid: int) -> None:
    cuda.call("cuCheckpointProcessRestore", pid, None)


def unlock_process(cuda: Cuda, pid: int) -> None:
    cuda.call("cuCheckpointProcessUnlock", pid, None)
