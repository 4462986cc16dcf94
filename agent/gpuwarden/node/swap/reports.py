"""Counts wake-ups, and turns the broker's rulings into events."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from gpuwarden.control.swap.state import LEFT_ALONE_FOR, State
from gpuwarden.discovery.registry import Registry
from gpuwarden.model.event import EventKind
from gpuwarden.model.swap import Ruling, Scene, Seat, Wait
from gpuwarden.node.events import Events
from gpuwarden.node.privacy import mention
from gpuwarden.text import mebibytes

EVENT_INTERVAL = 10.0
LONG_WAIT = 60.0
LONGEST_WAKE = 7 * 86400.0


@dataclass
class Wakes:
    count: int = 0
    seconds: float = 0.0
    last: float | None = None
    posted: dict[int, tuple[int, int]] = field(default_factory=dict)  # by slot


class Reports:
    def __init__(self, registry: Registry, events: Events) -> None:
        self._registry, self._events = registry, events
        self.wakes: dict[str, Wakes] = {}
        self._said_at: dict[tuple[str, EventKind], float] = {}
        self._long_waits: set[str] = set()

    def note_wakes(self, name: str, posted: dict[int, tuple[int, int]], now: float) -> None:
        """`posted` has each process's count, and its total delay in nanoseconds."""
        wakes = self.wakes.setdefault(name, Wakes())
        for slot, (count, total) in posted.items():
            # What it shows when first seen may be from before this agent.
            known, known_total = wakes.posted.get(slot, (count, total))
            if count == known:
                posted[slot] = known, known_total  # The total is written first.
            elif count > known:
                seconds = min(max(total - known_total, 0) / 1e9, LONGEST_WAKE)
                wakes.count += min(count - known, 1000)
                wakes.seconds += seconds
                wakes.last = seconds / (count - known)
                self._say("swap_woke", name, f"woke after {wakes.last:.2f} s", now)
        wakes.posted = posted

    def review(self, state: State, scene: Scene, ruling: Ruling, uuids: Mapping[int, str]) -> None:
        now, tenants = scene.now, self._registry.tenants
        for (name, gpu, _), size in ruling.swapped_out.items():
            if size:
                message = f"swapped {mebibytes(size)} out of GPU {gpu}"
                self._say("swap_out", name, message, now, uuids[gpu])
        for (name, gpu, _), obstacle in ruling.failed.items():
            message = (
                f"did not swap out of GPU {gpu}, since {obstacle}; "
                f"its memory counts as unmovable for up to {LEFT_ALONE_FOR:g} s"
            )
            self._say("swap_failed", name, message, now, uuids[gpu])
        for name, gpu in ruling.short_pool.keys() | ruling.short_request.keys():
            if size := sum(p.wanted for p in scene.parties[name].claims[gpu].parts.values()):
                cause = self._cause(ruling, (name, gpu))
                message = f"refused {mebibytes(size)} on GPU {gpu}: {cause}"
                self._say("swap_refused", name, message, now, uuids[gpu])
        long_waits = {
            name
            for name, wait in ruling.waits.items()
            if wait is not Wait.RESUME and now - state.accounts[name].waiting_since > LONG_WAIT
        }
        for name in long_waits - self._long_waits:
            causes = (self._cause(ruling, (name, gpu)) for gpu in scene.parties[name].claims)
            message = f"has waited over {LONG_WAIT:g} s for {ruling.waits[name]}"
            self._say("swap_waiting", name, "; ".join([message, *filter(None, causes)]), now)
        self._long_waits = long_waits
        self.wakes = {name: wakes for name, wakes in self.wakes.items() if name in tenants}
        self._said_at = {k: at for k, at in self._said_at.items() if now - at < EVENT_INTERVAL}

    def _cause(self, ruling: Ruling, seat: Seat) -> str | None:
        if pool := ruling.short_pool.get(seat):
            return f"{pool} has no room for what neighbours would have to swap out"
        if owner := ruling.short_request.get(seat):
            keeper = mention(self._registry.tenants[owner], self._registry)
            return f"the memory_request of {keeper} keeps the room"
        return None

    def _say(
        self, kind: EventKind, name: str, message: str, now: float, uuid: str | None = None
    ) -> None:
        if now - self._said_at.get((name, kind), -math.inf) >= EVENT_INTERVAL:
            self._said_at[name, kind] = now
            self._events.record(kind, message, self._registry.tenants[name], gpu=uuid)
