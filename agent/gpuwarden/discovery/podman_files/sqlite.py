"""Finds one row in a SQLite database, which Podman has used since 4.8."""

import struct
from collections.abc import Iterator

from gpuwarden.discovery.podman_files.untrusted import UntrustedFile

MAGIC = b"SQLite format 3\0"
INTERIOR, LEAF = 5, 13
SCHEMA_PAGE, FILE_HEADER = 1, 100
SCHEMA_NAME, SCHEMA_ROOT = 1, 3
MOST_ROWS, MOST_COLUMNS = 20_000, 8
_NUMBER_SIZES = (0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0)  # by serial type


def look_up(file: UntrustedFile, table: bytes, key: bytes) -> list[bytes]:
    """The row that begins with the key. Raises LookupError, ValueError or struct.error."""
    database = _Database(file)
    root = database.find(SCHEMA_PAGE, SCHEMA_NAME, table)[SCHEMA_ROOT]
    return database.find(int.from_bytes(root[:8]), 0, key)


class _Database:
    def __init__(self, file: UntrustedFile) -> None:
        magic, page_size, reserved = struct.unpack(">16sH2xB", file.read(0, 21))
        self._file, self._page_size = file, 1 << 16 if page_size == 1 else page_size
        self._usable: int = self._page_size - reserved
        if magic != MAGIC or self._usable < 480:
            raise ValueError("it is not a SQLite database")

    def find(self, root: int, column: int, value: bytes) -> list[bytes]:
        """The column must be an early one, since only the start of other rows is read."""
        for _, (page, at) in zip(range(MOST_ROWS), self._cells(root), strict=False):
            size, at = _varint(page, at)
            _, at = _varint(page, at)
            end = at + self._local_size(size)
            if _columns(page[at:end])[column] == value:
                return _columns(self._whole(page[at:end], size, page[end : end + 4]))
        raise KeyError(value)

    def _page(self, number: int) -> bytes:
        return self._file.read((number - 1) * self._page_size, self._usable)

    def _cells(self, root: int) -> Iterator[tuple[bytes, int]]:
        waiting = [root]
        while waiting:
            number = waiting.pop()
            page, at = self._page(number), FILE_HEADER * (number == SCHEMA_PAGE)
            kind, count, last_child = struct.unpack_from(">B2xH3xI", page, at)
            if kind not in (INTERIOR, LEAF) or len(waiting) > MOST_ROWS:
                raise ValueError("its table is damaged")
            cells = struct.unpack_from(f">{count}H", page, at + (8 if kind == LEAF else 12))
            if kind == LEAF:  # The newest first, as a running container's is likely to be.
                yield from ((page, cell) for cell in reversed(cells))
            else:
                waiting += [*(int.from_bytes(page[cell : cell + 4]) for cell in cells), last_child]

    def _local_size(self, size: int) -> int:
        """How much of a row is in its own page."""
        most, least = self._usable - 35, (self._usable - 12) * 32 // 255 - 23
        if size <= most:
            return size
        filling = least + (size - least) % (self._usable - 4)
        return filling if filling <= most else least

    def _whole(self, start: bytes, size: int, following: bytes) -> bytes:
        row = bytearray(start)
        while len(row) < size:
            page = self._page(int.from_bytes(following))
            following = page[:4]
            row += page[4:]
        return bytes(row[:size])


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """The number, and where it ends."""
    number = 0
    for place in range(at, at + 8):
        number = number << 7 | data[place] & 0x7F
        if data[place] < 0x80:
            return number, place + 1
    return number << 8 | data[at + 8], at + 9


def _columns(row: bytes) -> list[bytes]:
    header_size, at = _varint(row, 0)
    columns: list[bytes] = []
    start = header_size
    while at < header_size and len(columns) < MOST_COLUMNS:
        kind, at = _varint(row, at)
        size = _NUMBER_SIZES[kind] if kind < len(_NUMBER_SIZES) else (kind - 12) // 2
        columns.append(row[start : start + size])
        start += size
    return columns
