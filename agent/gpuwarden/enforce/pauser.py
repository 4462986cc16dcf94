"""Turns each GPU's wishes into one order a process, and picks signals or the freezer."""

from collections.abc import Mapping
from dataclasses import dataclass

from gpuwarden.enforce.freezer import Freezer
from gpuwarden.enforce.pacer import Pace, Pacer
from gpuwarden.procfs import Process


@dataclass(frozen=True)
class Wish:
    pace: Pace | None  # None while the process may run freely, but may soon be paused again
    shielded: bool = False  # from its shell, by a `gpuwarden run` between them
    prefer_freezer: bool = False


class Pauser:
    def __init__(self, pacer: Pacer, freezer: Freezer) -> None:
        self._pacer, self._freezer = pacer, freezer
        self._wishes: dict[Process, dict[int, Wish]] = {}
        self._paced: set[Process] = set()
        self.obstacles: dict[Process, str] = {}

    def apply(self, gpu_index: int, wishes: Mapping[Process, Wish]) -> None:
        """Must be repeated while it is to hold, since the pacer's orders lapse."""
        before = {process for process, by_gpu in self._wishes.items() if gpu_index in by_gpu}
        for process in before - wishes.keys():
            del self._wishes[process][gpu_index]
        for process, wish in wishes.items():
            # The new key, since it may have got a terminal or a process group since the last.
            self._wishes[process] = self._wishes.pop(process, {}) | {gpu_index: wish}
        for process in (*wishes, *(before - wishes.keys())):
            self._carry_out(process)

    def release_all(self) -> None:
        for process, by_gpu in list(self._wishes.items()):
            by_gpu.clear()
            self._carry_out(process)

    def _carry_out(self, process: Process) -> None:
        self.obstacles.pop(process, None)
        pacing = [(wish.pace, wish) for wish in self._wishes[process].values() if wish.pace]
        # A process on several GPUs is held to the tightest of their duties.
        tightest = min(pacing, key=lambda entry: entry[0].length / entry[0].period, default=None)
        if tightest and self._pace(process, tightest[1]):
            self._paced.add(process)
        elif process in self._paced:
            self._pacer.order(process, None)
            self._paced.discard(process)
        if not self._wishes[process]:
            del self._wishes[process]
            self._freezer.release(process)

    def _pace(self, process: Process, wish: Wish) -> bool:
        # A shell takes its terminal back from a job that it sees stop. Any job on a terminal can
        # come to the foreground, so all of them are frozen instead. So is a job with a process
        # group of its own: if its launcher exits while it is stopped, the kernel sends it SIGHUP.
        use_freezer = process.has_terminal or process.in_own_job or wish.prefer_freezer
        cell = self._freezer.cell_for(process) if use_freezer else None
        if cell is None and process.has_terminal and not wish.shielded:
            self.obstacles[process] = "it is on a terminal, and the v2 freezer is not available"
            return False
        self._pacer.order(process, wish.pace, cell)
        return True
