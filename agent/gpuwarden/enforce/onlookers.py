"""Who would see a process stop by signal. Nobody sees the freezer."""

import os
from dataclasses import dataclass
from itertools import islice, pairwise, takewhile
from typing import Self

from gpuwarden.host.procfs import Process, ancestry, read_proc_file

# On x86-64, the numbers of wait4 and waitid, and which of their arguments holds the options.
_OPTIONS_ARGUMENT = {"61": 3, "247": 4}


@dataclass(frozen=True)
class Onlookers:
    may_react: bool = False
    under_run: bool = False  # which hides stops from whatever started it
    wrappers: int = 0  # the nearest ancestors, which may stop when it does, as su and sudo do
    job_control: bool = False  # a shell would take it for suspended, and go on without it

    @classmethod
    def of(cls, process: Process, run: Process | None) -> Self:
        ancestors = list(islice(ancestry(process), 1, None))
        under_run = run in ancestors
        near = list(takewhile(lambda each: each != run and each.pid != 1, ancestors))
        # `run`, init and the runtime that started a container wait only for their children to end.
        if not near or _is_first_in_container(process):
            return cls(under_run=under_run)
        told = [process, *takewhile(_may_wait_for_stops, near)]
        job_control = any(_is_job_of(child, parent) for child, parent in pairwise(told))
        # Outside a run, one with a terminal that stops has been suspended by its user.
        wrappers = list(takewhile(lambda each: under_run or not each.has_terminal, near))
        return cls(True, under_run, len(wrappers), job_control)


def _is_first_in_container(process: Process) -> bool:
    status = read_proc_file(process.pid, "status") or ""
    return status.partition("\nNSpid:")[2].partition("\n")[0].endswith("\t1")


def _may_wait_for_stops(process: Process) -> bool:
    if not (call := (read_proc_file(process.pid, "syscall") or "").split()):
        return True
    options = _OPTIONS_ARGUMENT.get(call[0])
    if options is None:
        return call[0] == "running"  # perhaps only between two waits
    return bool(int(call[options], 16) & os.WUNTRACED)


def _is_job_of(child: Process, parent: Process) -> bool:
    try:
        same_session = os.getsid(child.pid) == os.getsid(parent.pid)
        return same_session and os.getpgid(child.pid) != os.getpgid(parent.pid)
    except ProcessLookupError:
        return False
