"""Who is at the other end of a Unix socket, as the kernel noted when they connected."""

import ctypes
import os
import socket
import struct

SO_PEERGROUPS = 59
_CREDENTIALS = struct.Struct("iII")
_libc = ctypes.CDLL(None, use_errno=True)
# Python's getsockopt stops at 256 groups, and a directory can give a person more.
_groups = (ctypes.c_uint32 * 65536)()


def credentials(connection: socket.socket) -> tuple[int, frozenset[int]]:
    """Their uid, and all their groups."""
    raw = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    _, uid, gid = _CREDENTIALS.unpack(raw)
    size = ctypes.c_uint32(ctypes.sizeof(_groups))
    option = socket.SOL_SOCKET, SO_PEERGROUPS
    if _libc.getsockopt(connection.fileno(), *option, _groups, ctypes.byref(size)):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return uid, frozenset([gid, *_groups[: size.value // ctypes.sizeof(ctypes.c_uint32)]])
