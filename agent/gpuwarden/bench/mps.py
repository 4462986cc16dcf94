"""A private MPS daemon. It changes nothing on the card, and only its own clients can find it."""

import shutil
import signal
import subprocess
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from gpuwarden.bench.processes import BenchError, Process, UnavailableError, last_lines, wait_until

CONTROL = "nvidia-cuda-mps-control"
ANSWER_SECONDS = 5
WATCH_SECONDS = 0.005


def require_mps() -> None:
    if shutil.which(CONTROL) is None:
        raise UnavailableError(f"{CONTROL} is not on PATH")


class Mps:
    def __init__(self, folder: Path, environment: Mapping[str, str]) -> None:
        self._pipes, self._logs = folder / "mps-pipes", folder / "mps-logs"
        self.variables = {
            "CUDA_MPS_PIPE_DIRECTORY": str(self._pipes),
            "CUDA_MPS_LOG_DIRECTORY": str(self._logs),
        }
        self.server: Process | None = None
        self.server_was_stopped = False
        self._environment = {**environment, **self.variables}
        self._child: subprocess.Popen[bytes] | None = None
        self._done = threading.Event()

    @property
    def was_started(self) -> bool:
        return self._pipes.exists()

    def start(self) -> None:
        self._pipes.mkdir(parents=True)
        self._logs.mkdir()
        with (self._logs / "daemon.log").open("wb") as log:
            self._child = child = subprocess.Popen(
                [CONTROL, "-f"],  # In the foreground, so that its pid is known.
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C must not end it before its clients.
            )
        pipe = self._pipes / "control"
        wait_until(lambda: pipe.exists() or child.poll() is not None, ANSWER_SECONDS)
        if child.poll() is not None or not pipe.exists():
            raise BenchError(f"the MPS daemon did not start: {self.logs()}")

    def find_server(self) -> Process:
        """The daemon starts its server for the first client, so call this after that."""
        if not (pids := self._ask_for_pids("get_server_list")):
            raise BenchError(f"MPS started no server: {self.logs()}")
        self.server = Process(pids[0])
        return self.server

    def watch_server(self) -> None:
        threading.Thread(target=self._watch, args=(self.find_server(),), daemon=True).start()

    def clients(self) -> list[int]:
        return self._ask_for_pids(f"get_client_list {self.server.pid}") if self.server else []

    def logs(self) -> dict[str, str]:
        return {log.name: last_lines(log, count=20) for log in sorted(self._logs.glob("*.log"))}

    def close(self) -> None:
        """Only after the clients have exited: a server that ends beneath them can fault the GPU."""
        if self._child is None:
            return
        self._done.set()
        child, self._child = self._child, None
        everyone = [self.server] if self.server else []
        if child.poll() is None:
            daemon = Process(child.pid)
            everyone += [*daemon.children(), daemon]
        with suppress(BenchError):
            self._ask("quit")
        for number in (signal.SIGTERM, signal.SIGKILL):
            wait_until(lambda: not any(each.is_alive() for each in everyone), ANSWER_SECONDS)
            for process in everyone:
                process.signal(number)
        wait_until(lambda: child.poll() is not None, timeout=2)

    def _ask(self, command: str) -> str:
        try:
            return subprocess.run(
                [CONTROL],
                input=f"{command}\n",
                env=self._environment,
                capture_output=True,
                text=True,
                timeout=ANSWER_SECONDS,
            ).stdout
        except (OSError, subprocess.TimeoutExpired) as error:
            raise BenchError(f"the MPS daemon did not answer '{command}': {error}") from None

    def _ask_for_pids(self, command: str) -> list[int]:
        lines = map(str.strip, self._ask(command).splitlines())
        return [int(line) for line in lines if line.isdecimal()]

    def _watch(self, server: Process) -> None:
        while not self._done.wait(WATCH_SECONDS):
            self.server_was_stopped |= server.is_stopped()
