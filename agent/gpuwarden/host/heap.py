"""Keeps the heaps from holding on to the peaks of a long life."""

import asyncio
import ctypes
import gc
import sys
from typing import NoReturn

M_MMAP_THRESHOLD, M_ARENA_MAX = -3, -8
# The C library's own first value. Unless it is set, it rises to the largest block ever freed.
LARGE_BLOCK = 128 * 1024
TIDY_INTERVAL = 30.0


def keep_compact() -> None:
    """Call this before there are threads. Each would get an arena, with a peak of its own."""
    libc = ctypes.CDLL(None)
    libc.mallopt(M_ARENA_MAX, 1)
    libc.mallopt(M_MMAP_THRESHOLD, LARGE_BLOCK)


def stop_interning() -> None:
    """Call this after the imports, since it is their names that gain by it.

    pathlib interns every part of every path, and ours hold pids and cgroups that come and go. That
    doubles Python's table of such strings, and early releases of 3.12 never free one.
    """
    sys.intern = str


async def keep_tidy() -> NoReturn:
    libc = ctypes.CDLL(None)
    while True:
        await asyncio.sleep(TIDY_INTERVAL)
        # Only a full collection empties Python's lists of spare tuples, which hold megabytes.
        # Python starts one as objects grow in number, so in a steady agent it hardly ever does.
        gc.collect()
        libc.malloc_trim(0)  # `free` gives back only the top of the heap.
