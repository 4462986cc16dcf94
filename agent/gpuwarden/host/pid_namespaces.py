"""The numbers that a process has in each PID namespace that can see it."""

import fcntl
import os
from contextlib import ExitStack
from pathlib import Path

from gpuwarden.host.procfs import read_proc_file

_NS_GET_PARENT = 0xB702


def pids_by_namespace(pid: int) -> dict[int, int]:
    """By inode, from our own namespace inwards. Raises OSError."""
    status = read_proc_file(pid, "status") or ""
    inner = status.partition("\nNSpid:")[2].partition("\n")[0].split()[1:]
    found = {Path("/proc/self/ns/pid").stat().st_ino: pid}
    with ExitStack() as stack:
        namespace = None
        for number in reversed(inner):
            if namespace is None:
                namespace = os.open(f"/proc/{pid}/ns/pid", os.O_RDONLY)
            else:
                namespace = fcntl.ioctl(namespace, _NS_GET_PARENT)
            stack.callback(os.close, namespace)
            found[os.fstat(namespace).st_ino] = int(number)
    return found
