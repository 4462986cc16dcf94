"""Starts agents from a process that has imported them already, since that is most of a start."""

import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["gpuwarden.cli.main", "gpuwarden.daemon.main"])


def _become(arguments: list[str], environment: dict[str, str], log: Path) -> None:
    from gpuwarden.cli.main import main

    os.setsid()
    with log.open("a") as file:
        os.dup2(file.fileno(), 2)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["gpuwarden", *arguments]
    main()


class Command:
    """`gpuwarden ARGUMENTS` in a session of its own, with as much of Popen as the tests use.

    Variables that the loader or Python reads at its start have no effect.
    """

    def __init__(self, arguments: list, environment: dict[str, str], log: Path) -> None:
        self._process = _context.Process(
            target=_become, args=(list(map(str, arguments)), environment, log)
        )
        self._process.start()
        self.pid = self._process.pid

    def __enter__(self) -> "Command":
        return self

    def __exit__(self, *_) -> None:
        self.wait()

    def poll(self) -> int | None:
        return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout: float | None = None) -> int:
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("gpuwarden", timeout)
        return self.poll()

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            os.kill(self.pid, number)
