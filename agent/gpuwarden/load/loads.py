"""Three ways to keep a GPU busy, each of which defeats a different naive throttle."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Literal

from gpuwarden.errors import BadInputError
from gpuwarden.load.cuda import Cuda

LoadKind = Literal["steady", "deep", "graph"]

_KERNEL_NS = 1_000_000
_STEADY_KERNELS = 4
_DEEP_KERNELS = 300
_DEEP_KERNELS_PER_EVENT = 4
_GRAPH_KERNELS = 3
_GRAPH_KERNEL_NS = 300_000

# A load yields, as often as it can, the nanoseconds of work completed since it last yielded.
# Its first yield marks the end of its set-up.
_Load = Iterator[int]


def _steady(cuda: Cuda, spin: int, stream: int) -> _Load:
    yield 0
    while True:
        for _ in range(_STEADY_KERNELS):
            cuda.launch(spin, _KERNEL_NS, stream=stream)
        cuda.synchronize_stream(stream)
        yield _STEADY_KERNELS * _KERNEL_NS


def _deep(cuda: Cuda, spin: int, stream: int) -> _Load:
    events = [cuda.create_event() for _ in range(_DEEP_KERNELS // _DEEP_KERNELS_PER_EVENT)]
    pending: deque[int] = deque()

    def collect() -> int:
        completed = 0
        while pending and cuda.event_done(pending[0]):
            pending.popleft()
            completed += _DEEP_KERNELS_PER_EVENT * _KERNEL_NS
        return completed

    yield 0
    while True:
        for event in events:
            for _ in range(_DEEP_KERNELS_PER_EVENT):
                cuda.launch(spin, _KERNEL_NS, stream=stream)
            cuda.record(event, stream)
            pending.append(event)
            # Under a gate it is the launches that block, so work completes here too.
            yield collect()
        while pending:
            cuda.synchronize_event(pending[0])
            yield collect()


def _graph(cuda: Cuda, spin: int, stream: int) -> _Load:
    cuda.begin_capture(stream)
    for _ in range(_GRAPH_KERNELS):
        cuda.launch(spin, _GRAPH_KERNEL_NS, stream=stream)
    executable = cuda.instantiate(cuda.end_capture(stream))
    yield 0
    while True:
        cuda.launch_graph(executable, stream)
        cuda.synchronize_stream(stream)
        yield _GRAPH_KERNELS * _GRAPH_KERNEL_NS


LOADS = {"steady": _steady, "deep": _deep, "graph": _graph}


def run_load(
    kind: LoadKind,
    seconds: float | None,
    report: Callable[[float, float], None],
    interval: float = 1.0,
) -> None:
    """Load the first visible GPU for `seconds`, or for ever.

    Calls `report(t, work)` each `interval` and at the end, with the seconds since the load began
    and the seconds of GPU work completed. A report is late if the process is held when it is due.
    """
    if kind not in LOADS:
        raise BadInputError(f"there is no load named {kind!r}; use {', '.join(LOADS)}")
    if not interval > 0 or not (seconds is None or seconds >= 0):
        raise BadInputError("a load's duration cannot be negative, and its interval must be over 0")
    end = math.inf if seconds is None else seconds

    cuda = Cuda()
    cuda.use_device()
    load = LOADS[kind](cuda, cuda.kernel("spin"), cuda.create_stream())
    work_ns = next(load)
    began = time.monotonic()
    due = min(interval, end)
    for completed_ns in load:
        work_ns += completed_ns
        elapsed = time.monotonic() - began
        if elapsed < due:
            continue
        report(elapsed, work_ns / 1e9)
        if elapsed >= end:
            return
        due = min((elapsed // interval + 1) * interval, end)
