"""Keeps the C heap from holding on to the peaks of a long life."""

import ctypes

M_MMAP_THRESHOLD, M_ARENA_MAX = -3, -8
# The C library's own first value. Unless it is set, it rises to the largest block ever freed.
LARGE_BLOCK = 128 * 1024


def keep_compact() -> None:
    """Call this before there are threads. Each would get an arena, with a peak of its own."""
    libc = ctypes.CDLL(None)
    libc.mallopt(M_ARENA_MAX, 1)
    libc.mallopt(M_MMAP_THRESHOLD, LARGE_BLOCK)
