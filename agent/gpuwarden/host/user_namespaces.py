"""Who made the user namespace that a process is in."""

import fcntl
import os
import struct
from contextlib import ExitStack, suppress

_NS_GET_PARENT, _NS_GET_OWNER_UID = 0xB702, 0xB704  # see ioctl_ns(2)


def namespace_maker(pid: int) -> int | None:
    """Of the outermost below ours, since whoever made that one can be any uid within it."""
    with suppress(FileNotFoundError, ProcessLookupError, PermissionError), ExitStack() as stack:
        ours = os.readlink("/proc/self/ns/user")  # noqa: PTH115 (it costs less)
        if os.readlink(path := f"/proc/{pid}/ns/user") == ours:  # noqa: PTH115
            return None
        namespace = os.open(path, os.O_RDONLY)
        stack.callback(os.close, namespace)
        while True:
            parent = fcntl.ioctl(namespace, _NS_GET_PARENT)
            stack.callback(os.close, parent)
            if f"user:[{os.fstat(parent).st_ino}]" == ours:
                return int(
                    struct.unpack("I", fcntl.ioctl(namespace, _NS_GET_OWNER_UID, b"0000"))[0]
                )
            namespace = parent
    return None
