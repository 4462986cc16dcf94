"""What the agent has done lately, for the API and the log."""

import logging
import time
from collections import deque
from typing import Any

from gpuwarden.node.views import Event, EventKind
from gpuwarden.tenants.store import Tenant
from gpuwarden.text import printable

log = logging.getLogger(__name__)

MOST_EVENTS = 2000
ROUTINE: tuple[EventKind, ...] = ("run_started", "run_ended", "limits_changed", "gpu_recovered")


class Events:
    def __init__(self) -> None:
        self._events: deque[Event] = deque(maxlen=MOST_EVENTS)

    def record(
        self, kind: EventKind, message: str, tenant: Tenant | None = None, **details: Any
    ) -> None:
        sequence = self._events[-1].sequence + 1 if self._events else 1
        if tenant is not None:
            details |= {"tenant": tenant.name, "tenant_id": tenant.id}
        self._events.append(
            Event(sequence=sequence, time=time.time(), kind=kind, message=message, **details)
        )
        level = logging.INFO if kind in ROUTINE else logging.WARNING
        log.log(level, "%s", printable(f"{tenant.name}: {message}" if tenant else message))

    def after(self, sequence: int) -> list[Event]:
        return [event for event in self._events if event.sequence > sequence]
