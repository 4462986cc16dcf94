"""The checkpoint child. It reads a job and then steps, a line each, and answers each step.

It outlives its parent, so as to undo a suspension that the parent has left half done.
"""

import fcntl
import json
import os
import signal
import socket
from contextlib import suppress

import pynvml

from gpuwarden.enforce.checkpoint.steps import Steps
from gpuwarden.errors import UserError
from gpuwarden.host.procfs import Process

# Between two steps the parent only writes a file.
PARENT_PATIENCE = 5.0
_FAILURES = (UserError, OSError, pynvml.NVMLError)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # systemd sends it to the agent's children too.
    parent = socket.socket(fileno=0)
    parent.settimeout(PARENT_PATIENCE)
    lines = parent.makefile()
    job = json.loads(lines.readline())
    sizes = {Process(pid, ticks): held for pid, ticks, held in job["processes"]}
    steps, is_half_done = None, False
    try:
        while step := lines.readline().strip():
            signal.alarm(job["patience"])  # It ends a call that hangs, even with no parent.
            try:
                if steps is None:
                    _take_turn(job["lock"], sorted(process.pid for process in sizes))
                    steps = Steps(sizes)
                is_half_done |= step == "lock"
                answer = {"result": getattr(steps, step)()}
            except _FAILURES as error:
                answer = {"error": str(error)}
                if steps and is_half_done:
                    with suppress(*_FAILURES):
                        steps.unlock()
            parent.sendall(json.dumps(answer).encode() + b"\n")
            is_half_done &= step != "checkpoint" and "error" not in answer
    finally:
        if steps and is_half_done:
            signal.alarm(job["patience"])
            steps.restore()


def _take_turn(path: str, pids: list[int]) -> None:
    """The child of an earlier agent may still be at work on them."""
    file = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    for pid in pids:
        fcntl.lockf(file, fcntl.LOCK_EX, 1, pid)


if __name__ == "__main__":
    main()
