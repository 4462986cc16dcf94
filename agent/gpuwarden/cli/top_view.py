"""What the user of `gpuwarden top` has chosen with its keys."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Document = dict[str, Any]
Row = tuple[Document, Document]
"""A tenant, and its use of one GPU."""

NO_OWNER = "?"
_KEY = re.compile(rb"\x1b[\[O][0-9;]*[@-~]|.", re.DOTALL)
_FAR = 1 << 30
# Terminals send a cursor key after either "[" or "O".
_LINES = {b"k": -1, b"A": -1, b"j": 1, b"B": 1}
_LINES |= dict.fromkeys((b"g", b"H", b"1~"), -_FAR) | dict.fromkeys((b"G", b"F", b"4~"), _FAR)
_PAGES = {b"5~": -1, b"b": -1, b"6~": 1, b" ": 1}


def owner_of(tenant: Document) -> str:
    return str((tenant.get("owner") or {}).get("name", NO_OWNER))


def _largest_first(field: str) -> Callable[[Row], float]:
    return lambda row: 1 if row[1].get(field) is None else -row[1][field]


ORDERS: dict[str, Callable[[Row], Any]] = {
    "name": lambda row: row[0]["name"],
    "usage": _largest_first("usage"),
    "memory": _largest_first("memory_bytes"),
    "idle": _largest_first("idle_seconds"),
    "owner": lambda row: owner_of(row[0]),
}


@dataclass
class View:
    order: str = "name"
    by_user: bool = False
    top: int = 0  # the first line shown
    page: int = 1  # how many the last frame had room for

    def press(self, typed: bytes) -> bool:
        """Returns false to quit."""
        for whole in _KEY.findall(typed):
            key = whole[2:] or whole
            if whole in (b"q", b"Q"):
                return False
            if key == b"s":
                names = list(ORDERS)
                self.order, self.top = names[(names.index(self.order) + 1) % len(names)], 0
            elif key == b"u":
                self.by_user, self.top = not self.by_user, 0
            else:
                self.top = max(self.top + _LINES.get(key, 0) + _PAGES.get(key, 0) * self.page, 0)
        return True

    def window(self, lines: int, room: int) -> range:
        self.page, self.top = room, max(min(self.top, lines - room), 0)
        return range(self.top, min(self.top + room, lines))

    def sorted(self, rows: list[Row]) -> list[Row]:
        return sorted(rows, key=lambda row: (ORDERS[self.order](row), row[0]["name"]))

    def keys(self) -> str:
        other = "GPU" if self.by_user else "user"
        return f"q quit  ↑↓ PgUp PgDn scroll  s sort: {self.order}  u by {other}"
