"""A file of a user's, which may be anything, and may change while it is read."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Far more than finding one container among thousands takes. They also end any circle of pages.
MOST_READS, MOST_BYTES = 20_000, 64 << 20


class UntrustedFile:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._size = os.fstat(descriptor).st_size
        self._reads = self._bytes = 0

    def read(self, offset: int, size: int) -> bytes:
        """Raises ValueError."""
        self._reads += 1
        self._bytes += size
        if self._reads > MOST_READS or self._bytes > MOST_BYTES:
            raise ValueError("it takes too much reading")
        if not 0 <= offset <= offset + size <= self._size:
            raise ValueError("it points outside itself")
        return os.pread(self._descriptor, size, offset)


@contextmanager
def open_owned(path: Path, user: int) -> Iterator[UntrustedFile]:
    """Wherever links lead, a device, a pipe or another's file is never opened."""
    place = os.open(path, os.O_PATH)
    try:
        found = os.fstat(place)
        if not stat.S_ISREG(found.st_mode) or found.st_uid != user:
            raise ValueError("it is not a plain file of that user's")
        descriptor = os.open(f"/proc/self/fd/{place}", os.O_RDONLY | os.O_NONBLOCK)
    finally:
        os.close(place)
    try:
        yield UntrustedFile(descriptor)
    finally:
        os.close(descriptor)
