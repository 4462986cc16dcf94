"""Looks one value up in a bbolt database, which Podman began with."""

import struct

from gpuwarden.discovery.podman_files.untrusted import UntrustedFile

MAGIC = 0xED0CDAED
BRANCH, LEAF = 1, 2
DEEPEST = 16

_PAGE = struct.Struct("=8xHHI")  # kind, entries, further pages
_META = struct.Struct("=16xI4xI4xQ24xQ")  # magic, page size, root page, transaction
_BRANCH = struct.Struct("=IIQ")  # offset, key's size, child page
_LEAF = struct.Struct("=4xIII")  # offset, key's size, value's size
_BUCKET = struct.Struct("=Q8x")  # root page, or 0 if that follows


def look_up(file: UntrustedFile, *keys: bytes) -> bytes:
    """All keys but the last name buckets. Raises LookupError, ValueError or struct.error."""
    magic, page_size, _, _ = _META.unpack(file.read(0, _META.size))
    if magic != MAGIC:
        raise ValueError("it is not a bbolt database")
    metas = (_META.unpack(file.read(at, _META.size)) for at in (0, page_size))
    value = _BUCKET.pack(max(metas, key=lambda meta: meta[3])[2])
    for key in keys:
        (root,) = _BUCKET.unpack_from(value)
        page = _page(file, page_size, root) if root else value[_BUCKET.size :]
        value = _find(file, page_size, page, key)
    return value


def _page(file: UntrustedFile, page_size: int, number: int) -> bytes:
    _, _, further = _PAGE.unpack(file.read(number * page_size, _PAGE.size))
    return file.read(number * page_size, (1 + further) * page_size)


def _find(file: UntrustedFile, page_size: int, page: bytes, key: bytes) -> bytes:
    for _ in range(DEEPEST):
        kind, count, _ = _PAGE.unpack_from(page)
        child = None
        for at in range(_PAGE.size, _PAGE.size + count * _LEAF.size, _LEAF.size):
            offset, key_size, last = (_LEAF if kind == LEAF else _BRANCH).unpack_from(page, at)
            start = at + offset
            # A byte more than the key decides the order, however long the other claims to be.
            other = page[start : start + min(key_size, len(key) + 1)]
            if kind == LEAF and other == key:
                return page[start + key_size : start + key_size + last]
            if kind == BRANCH and other <= key:
                child = last
        if child is None:
            break
        page = _page(file, page_size, child)
    raise KeyError(key)
