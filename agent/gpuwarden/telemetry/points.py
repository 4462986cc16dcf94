"""Rows as InfluxDB's line protocol."""

import math
import re
from collections.abc import Iterable

from gpuwarden.telemetry.metrics import Metric, Row, Value
from gpuwarden.text import printable

LONGEST_TEXT = 2000
LARGEST_INTEGER = 2**63 - 1
# Server versions disagree on a backslash in these places, or refuse the line.
_AMBIGUOUS_BACKSLASH = re.compile(r"\\(?=[,= \\]|$)")
_TAG_DELIMITER = re.compile(r"[,= ]")

_Totals = dict[str, float]


def tag_text(text: str) -> str:
    """As it reads back from InfluxDB: control characters and some backslashes are spelt out."""
    return _AMBIGUOUS_BACKSLASH.sub(r"\\x5c", printable(text)[:LONGEST_TEXT])


def _field(metric: Metric, value: Value) -> str | None:
    if value is None:
        return None
    if isinstance(value, str):
        text = printable(value)[:LONGEST_TEXT].replace("\\", "\\\\").replace('"', '\\"')
        return f'{metric.name}="{text}"'
    if not math.isfinite(value) or abs(value) > LARGEST_INTEGER:
        return None
    number = f"{int(value)}i" if metric.type is int else repr(round(float(value), 6))
    return f"{metric.name}={number}"


def line(row: Row, nanoseconds: int) -> str | None:
    """None if nothing about the row is known."""
    measurement = row.measurement
    fields = [_field(metric, row.values.get(metric.name)) for metric in measurement.metrics]
    if not any(fields):
        return None
    series = [measurement.name]
    for name in sorted(measurement.tags):
        if value := row.tags.get(name):
            series.append(name + "=" + _TAG_DELIMITER.sub(r"\\\g<0>", tag_text(value)))
    return f"{','.join(series)} {','.join(filter(None, fields))} {nanoseconds}"


class Increases:
    """Turns counters into their rise since the last row, which sums rightly across restarts."""

    def __init__(self) -> None:
        self._totals: dict[tuple[str | None, ...], _Totals] = {}

    def of(self, rows: Iterable[Row]) -> list[Row]:
        before, self._totals = self._totals, {}
        changed = []
        for row in rows:
            key = (row.measurement.name, row.tags.get("gpu"), row.tags.get("tenant_id"))
            totals = self._totals[key] = before.get(key, {})
            changed.append(Row(row.measurement, row.tags, {**row.values, **_rises(row, totals)}))
        return changed


def _rises(row: Row, totals: _Totals) -> _Totals:
    rises = {}
    for metric in row.measurement.metrics:
        total = row.values.get(metric.name)
        if metric.kind == "counter" and isinstance(total, int | float):
            last = totals.get(metric.name, 0)
            rises[metric.name] = total - last if total >= last else total
            totals[metric.name] = total
    return rises
