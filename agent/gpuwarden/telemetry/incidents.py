"""How long ago the latest kill and the latest fault were.

An alert on a counter misses a rise before the first scrape, and one just before a restart. These
ages come from the events, which are stored, and so miss neither.
"""

import re
import time
from collections.abc import Collection

from gpuwarden.model.event import Event
from gpuwarden.model.kills import KILLS
from gpuwarden.node.events import Events

_XID = re.compile(r"XID (\d+)")


def _age(when: float | None) -> float | None:
    return None if when is None else max(time.time() - when, 0)


class Incidents:
    def __init__(self, events: Events, ignored_xids: Collection[int]) -> None:
        self._ignored_xids = ignored_xids
        self._killed_at: float | None = None
        self._failed_at: dict[str, float] = {}  # by the card's UUID
        for event in events.after(0):
            self._hear(event)
        events.follow(self._hear)

    def since_kill(self) -> float | None:
        return _age(self._killed_at)

    def since_fault(self, uuid: str | None) -> float | None:
        return _age(self._failed_at.get(uuid or ""))

    def _hear(self, event: Event) -> None:
        if event.kind in KILLS:
            self._killed_at = event.time
        elif event.kind == "xid" and event.gpu:
            number = _XID.search(event.message)
            if not number or int(number[1]) not in self._ignored_xids:
                self._failed_at[event.gpu] = event.time
