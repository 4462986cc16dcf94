"""The last few minutes of the figures that are worth a chart, kept in memory."""

import math
from array import array
from collections.abc import Iterable, Mapping

from gpuwarden.telemetry.metrics import GPU, TENANT, Row

KEPT = {
    TENANT.name: ("usage_percent", "target_percent", "memory_used_bytes", "memory_limit_bytes"),
    GPU.name: ("utilization_percent", "memory_used_bytes", "power_watts"),
}


class Series:
    """Samples lie end to end as doubles, with NaN for unknown: a tenth of the size of tuples."""

    def __init__(self, row: Row) -> None:
        self.measurement, self.tags = row.measurement, row.tags
        self._fields = KEPT[row.measurement.name]
        self._numbers = array("d")
        self.last_at = 0.0

    def add(self, row: Row, now: float, most: int) -> None:
        values = (row.values.get(field) for field in self._fields)
        self._numbers.append(now)
        self._numbers.extend(v if isinstance(v, int | float) else math.nan for v in values)
        del self._numbers[: -most * (1 + len(self._fields))]
        self.tags, self.last_at = row.tags, now

    def last(self, points: int) -> Mapping[str, list[float | None]]:
        width = 1 + len(self._fields)
        first = max(len(self._numbers) - points * width, 0)
        return {
            name: [None if math.isnan(n) else n for n in self._numbers[first + column :: width]]
            for column, name in enumerate(("time", *self._fields))
        }


class History:
    def __init__(self, seconds: float, interval: float) -> None:
        self._seconds, self._most = seconds, math.ceil(seconds / interval)
        self.series: dict[tuple[str | None, ...], Series] = {}

    def add(self, rows: Iterable[Row], now: float) -> None:
        for row in rows:
            if row.measurement.name in KEPT:
                key = (row.tags["gpu"], row.tags.get("tenant_id"))
                if key not in self.series:
                    self.series[key] = Series(row)
                self.series[key].add(row, now, self._most)
        self.series = {k: s for k, s in self.series.items() if abs(now - s.last_at) < self._seconds}
