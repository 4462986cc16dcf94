"""What sharing a card has saved, and what it has cost, against giving each tenant a card."""

from collections.abc import Mapping, Sequence

from gpuwarden.telemetry.metrics import Value

SLOWED = ("throttled", "share_unmet", "gives_way", "waits_for_memory")


class Gain:
    def __init__(self, now: float) -> None:
        self._counted_at = now
        self._saved = self._slowed = 0.0

    def add(self, tenants: Sequence[Mapping[str, Value]], now: float) -> dict[str, Value]:
        """Takes the figures of the tenants that hold the card, and returns the totals."""
        seconds, self._counted_at = now - self._counted_at, now
        if len(tenants) > 1:
            self._saved += seconds * (len(tenants) - 1)
            self._slowed += seconds * sum(any(map(each.get, SLOWED)) for each in tenants)
        return {"saved_seconds": self._saved, "slowed_seconds": self._slowed}
