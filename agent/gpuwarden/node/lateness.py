"""Tells when the agent itself is too busy to take in its readings on time."""

import math

# One stall, as when the agent is stopped, makes every card's reading late at once, and is over.
BEHIND_AFTER = 2.0
CAUGHT_UP_AFTER = 10.0
BEHIND = (
    "the agent is too busy to keep up with the GPUs, so pauses may lapse, swap may wait, and a "
    "process with no shim may pass its memory cap; give the agent more CPU time, or fewer tenants"
)


class Lateness:
    def __init__(self) -> None:
        self._since = self._last = -math.inf

    def note(self, taken_at: float, now: float) -> None:
        """For each reading that came late."""
        if taken_at > self._last + CAUGHT_UP_AFTER:
            self._since = now
        self._last = now

    def problem(self, now: float) -> str | None:
        has_lasted = self._last > self._since + BEHIND_AFTER
        return BEHIND if has_lasted and now < self._last + CAUGHT_UP_AFTER else None
