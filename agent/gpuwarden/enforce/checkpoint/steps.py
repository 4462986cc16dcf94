"""The driver's calls. Any of them can hang, so only the checkpoint child makes them."""

import ctypes
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from enum import IntEnum

import pynvml

from gpuwarden.errors import UserError
from gpuwarden.host.procfs import Process, find_process
from gpuwarden.load.cuda import Cuda, CudaError
from gpuwarden.text import mebibytes

# For its queued work to end.
LOCK_PATIENCE_MS = 10_000

Sizes = dict[str, int]
"""Bytes, by a GPU's UUID."""


class State(IntEnum):
    RUNNING = 0
    LOCKED = 1
    CHECKPOINTED = 2
    FAILED = 3


class Steps:
    """Each is for all the processes, and passes over those that have ended."""

    def __init__(self, sizes: Mapping[Process, Sizes]) -> None:
        self._sizes, self._cuda = dict(sizes), Cuda()
        if not hasattr(self._cuda.library, "cuCheckpointProcessLock"):
            raise UserError(
                "this driver has no checkpoint, which came with 570; start the job with swap"
            )
        pynvml.nvmlInit()

    def check(self) -> None:
        for process in self._sizes:
            with _unless_ended(process):
                if self._state(process) != State.RUNNING:
                    raise UserError(f"something else has locked or checkpointed pid {process.pid}")

    def lock(self) -> dict[int, Sizes]:
        """Returns what each pid holds, which can no longer change."""
        for process in self._sizes:
            with _unless_ended(process):
                self._lock(process, LOCK_PATIENCE_MS)
        held: dict[int, Sizes] = {process.pid: {} for process in self._sizes}
        for index in range(pynvml.nvmlDeviceGetCount()):
            card = pynvml.nvmlDeviceGetHandleByIndex(index)
            for listed in pynvml.nvmlDeviceGetComputeRunningProcesses(card):
                if listed.pid in held:
                    if listed.usedGpuMemory is None:
                        raise UserError(f"NVML does not say what pid {listed.pid} holds")
                    held[listed.pid][pynvml.nvmlDeviceGetUUID(card)] = listed.usedGpuMemory
        self._sizes = {process: held[process.pid] for process in self._sizes}
        return held

    def checkpoint(self) -> None:
        for process in self._sizes:
            with _unless_ended(process):
                self._call("Checkpoint", process, None)

    def unlock(self) -> list[int]:
        """Lets each run that is on its cards. Returns the pids of the rest."""
        off_card, errors = self._unlock_all()
        if errors and not off_card:  # Otherwise their restore must go on, and then reports it.
            raise errors[0]
        return [process.pid for process in off_card]

    def restore(self) -> None:
        """Only if all fit at this moment, since a restore with no room never returns."""
        off_card, need = self._unlock_all()[0], Counter[str]()
        for process in off_card:
            need.update(self._sizes[process])
        _require_room(need)
        errors = _despite_errors(self._restore, off_card)
        left, unlock_errors = self._unlock_all()
        if errors := errors + unlock_errors:
            raise errors[0]
        if left:
            raise UserError(f"pid {left[0].pid} is still checkpointed")

    def _unlock_all(self) -> tuple[list[Process], list[UserError]]:
        """Returns those that are checkpointed, and what went wrong."""
        off_card = []

        def unlock(process: Process) -> None:
            if self._state(process) == State.RUNNING:
                # A lock whose caller was killed may still bar its calls. This one replaces it.
                with suppress(CudaError):
                    self._lock(process, 1)
            if (state := self._state(process)) == State.LOCKED:
                self._call("Unlock", process, None)
            elif state == State.CHECKPOINTED:
                off_card.append(process)
            elif state == State.FAILED:
                raise UserError(f"the driver has given up on pid {process.pid}; end it")

        return off_card, _despite_errors(unlock, self._sizes)

    def _restore(self, process: Process) -> None:
        _require_room(self._sizes[process])
        self._call("Restore", process, None)

    def _state(self, process: Process) -> int:
        state = ctypes.c_int()
        self._call("GetState", process, ctypes.byref(state))
        return state.value

    def _lock(self, process: Process, patience_ms: int) -> None:
        self._call("Lock", process, (ctypes.c_uint * 16)(patience_ms))

    def _call(self, step: str, process: Process, argument: object) -> None:
        """The driver takes a bare pid, so its owner is checked before every call."""
        if find_process(process.pid) != process:
            raise ProcessLookupError(process.pid)
        self._cuda.call(f"cuCheckpointProcess{step}", process.pid, argument)


_CAUSES = {
    "CUDA_ERROR_NOT_READY": f"its work did not end within {LOCK_PATIENCE_MS // 1000} s",
    "CUDA_ERROR_NOT_SUPPORTED": "it may have managed or shared memory",
}


@contextmanager
def _unless_ended(process: Process) -> Iterator[None]:
    try:
        yield
    except ProcessLookupError:
        pass
    except CudaError as error:
        if process.is_alive():
            cause = f": {_CAUSES[error.name]}" if error.name in _CAUSES else ""
            raise UserError(
                f"the driver answered {error.name} for pid {process.pid}{cause}"
            ) from None


def _despite_errors(
    step: Callable[[Process], None], processes: Iterable[Process]
) -> list[UserError]:
    """One that fails must not keep the others held."""
    errors = []
    for process in processes:
        try:
            with _unless_ended(process):
                step(process)
        except (UserError, OSError, pynvml.NVMLError) as error:
            errors.append(UserError(error))
    return errors


def _require_room(need: Mapping[str, int]) -> None:
    for uuid, size in need.items():
        card = pynvml.nvmlDeviceGetHandleByUUID(uuid)
        if (free := pynvml.nvmlDeviceGetMemoryInfo(card).free) < size:
            where = f"GPU {pynvml.nvmlDeviceGetIndex(card)}"
            raise UserError(
                f"it needs {mebibytes(size)} on {where}, which has {mebibytes(free)} free"
            )
