"""Turns each GPU's requests into one order a process, and picks signals or the freezer."""

import time
from collections.abc import Mapping
from pathlib import Path

from gpuwarden.enforce.freezer import Freezer
from gpuwarden.enforce.onlookers import Onlookers
from gpuwarden.enforce.pacer import Pace, Pacer
from gpuwarden.host.procfs import Process
from gpuwarden.model.record import record

LOOK_AGAIN_AFTER = 2.0
NO_FREEZER = "and the v2 freezer is not available"


@record
class PauseRequest:
    pace: Pace | None  # None while the process may run freely, but may soon be paused again
    run: Process | None = None  # the `gpuwarden run` of its tenant
    prefer_freezer: bool = False


@record
class _Method:
    cell: Path | None = None  # None for signals
    wrappers: int = 0
    obstacle: str | None = None


class Pauser:
    def __init__(self, pacer: Pacer, freezer: Freezer) -> None:
        self._pacer, self._freezer = pacer, freezer
        self._requests: dict[Process, dict[int, PauseRequest]] = {}
        self._paced: set[Process] = set()
        self._methods: dict[Process, _Method] = {}
        self._onlookers: dict[Process, tuple[Onlookers, float]] = {}  # and when they were seen
        self.obstacles: dict[Process, str] = {}

    def apply(self, gpu_index: int, requests: Mapping[Process, PauseRequest]) -> None:
        """Must be repeated while it is to hold, since the pacer's orders lapse."""
        self._pacer.listen()
        before = {process for process, by_gpu in self._requests.items() if gpu_index in by_gpu}
        for process in before - requests.keys():
            del self._requests[process][gpu_index]
        for process, request in requests.items():
            if process not in self._requests:
                self._freezer.adopt(process)
            # The new key, since it may have got a terminal or a process group since the last.
            self._requests[process] = self._requests.pop(process, {}) | {gpu_index: request}
        for process in (*requests, *(before - requests.keys())):
            self._carry_out(process)

    def release_all(self) -> None:
        for process, by_gpu in list(self._requests.items()):
            by_gpu.clear()
            self._carry_out(process)

    def _carry_out(self, process: Process) -> None:
        self.obstacles.pop(process, None)
        pacing = [
            (request.pace, request) for request in self._requests[process].values() if request.pace
        ]
        # A process on several GPUs is held to the tightest of their duties.
        tightest = min(pacing, key=lambda entry: entry[0].length / entry[0].period, default=None)
        if tightest and self._pace(process, tightest[1]):
            self._paced.add(process)
        elif process in self._paced:
            self._pacer.order(process, None)
            self._paced.discard(process)
        if not self._requests[process]:
            del self._requests[process]
            self._methods.pop(process, None)
            self._onlookers.pop(process, None)
            self._freezer.release(process)

    def _pace(self, process: Process, request: PauseRequest) -> bool:
        try:
            method = self._method(process, request)
        except OSError as error:
            self.obstacles[process] = f"its state cannot be read ({error.strerror})"
            return False
        if obstacle := method.obstacle or self._pacer.obstacle(process):
            self.obstacles[process] = obstacle
        if not method.obstacle:
            self._pacer.order(process, request.pace, method.cell, method.wrappers)
        return not method.obstacle

    def _method(self, process: Process, request: PauseRequest) -> _Method:
        """While /proc or the cgroups cannot be read, a process is held as it was."""
        try:
            self._methods[process] = self._choose(process, request)
        except OSError:
            if process not in self._methods:
                raise
        return self._methods[process]

    def _choose(self, process: Process, request: PauseRequest) -> _Method:
        now, known = time.monotonic(), self._onlookers.get(process)
        if known is None or now - known[1] > LOOK_AGAIN_AFTER:
            self._onlookers[process] = known = Onlookers.of(process, request.run), now
        onlookers = known[0]
        # A shell takes its terminal back from a job that it sees stop. Any job on a terminal can
        # come to the foreground, so all of them are frozen instead. So is a job with a process
        # group of its own: if its launcher exits while it is stopped, the kernel sends it SIGHUP.
        is_job = process.has_terminal or process.in_own_job
        use_freezer = is_job or onlookers.may_react or request.prefer_freezer
        if use_freezer and (cell := self._freezer.cell_for(process)):
            return _Method(cell=cell)
        if process.has_terminal and not onlookers.under_run:
            return _Method(obstacle=f"it is on a terminal, {NO_FREEZER}")
        if onlookers.job_control:
            return _Method(obstacle=f"a shell with job control waits for it, {NO_FREEZER}")
        return _Method(wrappers=onlookers.wrappers)
