"""Long-lived load processes. Starting PyTorch takes seconds, so they idle between cases."""

import json
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuwarden.bench.processes import BenchError, Process, last_lines, wait_until
from gpuwarden.bench.series import Point, Request, Window, work_rate

# One step of the deep load takes about 3 s at a share of 10, and 30 s at a share of 1.
STEP_TIMEOUT = 45


def program(module: str, *arguments: str) -> list[str]:
    return [sys.executable, "-m", f"gpuwarden.bench.programs.{module}", *arguments]


class Worker:
    def __init__(
        self, name: str, command: Sequence[str], environment: Mapping[str, str], folder: Path
    ) -> None:
        self.name = name
        self.running = False
        self.step_timeout: float = STEP_TIMEOUT
        self.stamps: list[Point] = []
        self.latencies: list[Request] = []
        self.reports: dict[str, dict[str, Any]] = {}  # The latest of each kind.
        self._process: Process | None = None
        self.log = folder / f"{name}.log"
        self._report_file = folder / f"{name}.jsonl"
        self._report_file.touch()
        self._bytes_read = 0
        with self.log.open("wb") as log:
            self._child = subprocess.Popen(
                [*command, str(self._report_file)],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                bufsize=0,
                # A terminal's foreground job would be frozen; a service is paused by signals.
                start_new_session=True,
            )
        self._launcher = Process(self._child.pid)

    @property
    def process(self) -> Process:
        """The load itself, as opposed to the `gpuwarden run` above it."""
        if self._process is None:
            raise BenchError(f"{self.name} has not started")
        return self._process

    def family(self) -> list[Process]:
        """Whatever was started for it and still runs, at any depth."""
        return [self._launcher, *self._launcher.descendants()]

    def has_exited(self) -> bool:
        return self._child.poll() is not None

    def send(self, command: str) -> None:
        assert self._child.stdin is not None
        try:
            self._child.stdin.write(f"{command}\n".encode())
        except (OSError, ValueError):
            raise self._failure("takes no commands") from None

    def expect(self, event: str, timeout: float) -> dict[str, Any]:
        def is_settled() -> bool:
            exited = self.has_exited()
            self.read()
            return event in self.reports or exited

        wait_until(is_settled, timeout)
        if event not in self.reports:
            failure = self._failure(f"did not report '{event}'")
            self.kill()  # It may be using the GPU, which would spoil every later case.
            raise failure
        return self.reports[event]

    def ask(self, command: str, answer: str, timeout: float | None = None) -> dict[str, Any]:
        self.reports.pop(answer, None)
        self.send(command)
        return self.expect(answer, timeout or self.step_timeout)

    def read(self) -> None:
        with self._report_file.open("rb") as file:
            file.seek(self._bytes_read)
            whole_lines, newline, _ = file.read().rpartition(b"\n")
        self._bytes_read += len(whole_lines) + len(newline)
        for report in map(json.loads, whole_lines.splitlines()):
            if report["event"] == "work":
                self.stamps += report["stamps"]
                self.latencies += [Request(*each) for each in report["latencies"]]
            else:
                self.reports[report["event"]] = report
            if report["event"] == "started":
                # In a PID namespace its own number for itself is some other process's here.
                self._process = Process(self.reports.get("contained", report)["pid"])

    def go(self) -> float:
        """Start the load's loop, and return the moment at which it began."""
        self.running = True
        return float(self.ask("go", "running")["time"])

    def halt(self) -> None:
        if self.running:
            self.running = False
            self.ask("halt", "halted")

    def rate(self, window: Window) -> float:
        """Units of work a second. Waits for the step that closes the window."""

        def is_covered() -> bool:
            self.read()
            return bool(self.stamps) and self.stamps[-1][0] >= window.end

        wait_until(lambda: is_covered() or self.has_exited(), self.step_timeout, interval=0.02)
        if not is_covered():
            failure = self._failure("stopped completing work")
            self.kill()
            raise failure
        return work_rate(self.stamps, window)

    def ask_to_quit(self) -> None:
        assert self._child.stdin is not None
        self.running = False
        with suppress(OSError):
            self._child.stdin.close()

    def kill(self) -> None:
        self.running = False
        # Listed first, since what they started cannot be found once they have gone.
        family = self.family()
        load = [self._process] if self._process else []
        for process in [*load, *reversed(family)]:
            process.signal(signal.SIGKILL)

    def raw(self) -> dict[str, Any]:
        self.read()
        return {
            "reports": self.reports,
            "stamps": self.stamps,
            "latencies": self.latencies,
            "exit_code": self._child.poll(),
            "log": last_lines(self.log, count=100),
        }

    def _failure(self, what: str) -> BenchError:
        code = self._child.poll()
        state = "still alive" if code is None else f"exit code {code}"
        return BenchError(f"{self.name} {what} ({state}): {last_lines(self.log, count=12)}")


def dismiss(workers: Iterable[Worker]) -> None:
    """End the workers, all at once."""
    leaving = list(workers)
    try:
        for worker in leaving:
            worker.ask_to_quit()
        wait_until(lambda: all(worker.has_exited() for worker in leaving), timeout=5)
    finally:
        for worker in leaving:
            worker.kill()
    wait_until(lambda: all(worker.has_exited() for worker in leaving), timeout=2)


def seconds_left(deadline: float) -> float:
    return max(0.0, deadline - time.monotonic())
