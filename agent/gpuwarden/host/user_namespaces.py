"""Who made the user namespace that a process is in."""

import fcntl
import os
import struct
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

_NS_GET_PARENT, _NS_GET_OWNER_UID = 0xB702, 0xB704  # see ioctl_ns(2)


def namespace_maker(pid: int) -> int | None:
    """Of the outermost below ours, since whoever made that one can be any uid within it."""
    with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
        if os.readlink(path := f"/proc/{pid}/ns/user") != _ours():  # noqa: PTH115 (it costs less)
            return _maker_of_outermost(path)
    return None


@cache
def _ours() -> str:
    return str(Path("/proc/self/ns/user").readlink())


def _maker_of_outermost(path: str) -> int:
    with ExitStack() as stack:
        namespace = os.open(path, os.O_RDONLY)
        stack.callback(os.close, namespace)
        while True:
            parent = fcntl.ioctl(namespace, _NS_GET_PARENT)
            stack.callback(os.close, parent)
            if f"user:[{os.fstat(parent).st_ino}]" == _ours():
                return int(
                    struct.unpack("I", fcntl.ioctl(namespace, _NS_GET_OWNER_UID, b"0000"))[0]
                )
            namespace = parent
