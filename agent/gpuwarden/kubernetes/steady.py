"""Memory in use outside any cap, made steady enough to publish."""

from gpuwarden.text import MIB

STEP = 1024 * MIB
MEMORY = 300.0


class Steady:
    """Rises at once, by steps. Falls when it has been lower for a long time, or when told to."""

    def __init__(self) -> None:
        self._level, self._reached_at = 0, 0.0

    def level(self, used: int, now: float) -> int:
        stepped = -(-used // STEP) * STEP
        if used > self._level or now - self._reached_at > MEMORY:
            self._level = stepped
        if stepped >= self._level:
            self._reached_at = now
        return self._level

    def lower(self, used: int) -> None:
        self._level = min(self._level, used)
