"""What the agent has done lately, for the API, the log and telemetry."""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

from gpuwarden.model.event import Event, EventKind
from gpuwarden.model.tenant import Tenant
from gpuwarden.node.stored.event_file import StoredEvents
from gpuwarden.text import printable

log = logging.getLogger(__name__)

MOST_EVENTS = 2000
KEPT_FOR_A_USER = MOST_EVENTS // 8
ROUTINE: tuple[EventKind, ...] = (
    "run_started",
    "run_ended",
    "run_cancelled",
    "queued",
    "dequeued",
    "idle_swap",
    "limits_changed",
    "swap_out",
    "swap_woke",
    "suspended",
    "resumed",
    "gpu_changed",
    "gpu_recovered",
    "agent_started",
    "agent_recovered",
    "loss_acknowledged",
    "reloaded",
    "influxdb_recovered",
    "pod_placed",
    "kubernetes_recovered",
    "mig_applied",
)


class Events:
    def __init__(self, stored: StoredEvents) -> None:
        self._events = deque(stored.events, maxlen=MOST_EVENTS)
        self._sequence = stored.events[-1].sequence if stored.events else 0
        if not stored.complete:
            # Clients may have seen events that were never written. The clock is far past them.
            self._sequence = max(self._sequence, time.time_ns() // 1_000_000)
        self._inherited = self._sequence
        self._followers: list[Callable[[Event], None]] = []
        self.counts: Counter[EventKind] = Counter()

    def follow(self, follower: Callable[[Event], None]) -> None:
        """It gets the events since the agent started too."""
        self._followers.append(follower)
        for event in self.after(self._inherited):
            follower(event)

    def record(
        self, kind: EventKind, message: str, tenant: Tenant | None = None, **details: Any
    ) -> None:
        self._sequence += 1
        if tenant is not None:
            details |= {
                "tenant": tenant.name,
                "tenant_id": tenant.id,
                "owner": tenant.owner,
                "pod": tenant.pod,
            }
        if caller := details.get("caller"):
            message += f" (by {caller})"
        message = message.encode(errors="backslashreplace").decode()  # A path may be any bytes.
        event = Event(
            sequence=self._sequence, time=time.time(), kind=kind, message=message, **details
        )
        self._make_room(event)
        self._events.append(event)
        self.counts[kind] += 1
        level = logging.INFO if kind in ROUTINE else logging.WARNING
        subject = event.tenant
        if pod := event.pod:
            subject = pod.names(subject)[0] if subject else f"pod {pod.namespace}/{pod.name}"
        log.log(level, "%s", printable(f"{subject}: {message}" if subject else message))
        for follower in self._followers:
            follower(event)

    def _make_room(self, new: Event) -> None:
        """A user with many events in a full log loses their own oldest, and not another's."""
        if len(self._events) == MOST_EVENTS and new.owner and (uid := new.owner.uid):
            own = [n for n, old in enumerate(self._events) if old.owner and old.owner.uid == uid]
            if len(own) >= KEPT_FOR_A_USER:
                del self._events[own[0]]

    def after(self, sequence: int) -> list[Event]:
        return [event for event in self._events if event.sequence > sequence]
