"""Rows as Prometheus series, under our names and optionally HAMi's."""

from collections.abc import Iterator, Sequence

from prometheus_client.utils import floatToGoString

from gpuwarden.telemetry import hami
from gpuwarden.telemetry.hami import Labelled
from gpuwarden.telemetry.metrics import GPU, MEASUREMENTS, TENANT, Measurement, Metric, Row
from gpuwarden.text import printable

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_Spelt = list[tuple[str, Row]]


class _Numbers(dict[float, str]):
    """The ends of lines. Most metrics have few values, and spelling one is costly."""

    def __missing__(self, value: float) -> str:
        text = self[value] = f" {floatToGoString(value)}\n"  # type: ignore[no-untyped-call]
        return text


def series_name(measurement: Measurement, metric: Metric) -> str:
    return f"{measurement.name}_{metric.name}" + "_total" * (metric.kind == "counter")


def _escaped(text: str) -> str:
    return text.replace("\\", r"\\").replace("\n", r"\n")


def _spelt_out(rows: Labelled) -> _Spelt:
    """Once a row. prometheus_client does it for every sample, which stalled a full node."""
    spelt = []
    for labels, row in rows:
        quoted = ((name, _escaped(text).replace('"', r"\"")) for name, text in labels.items())
        pairs = ",".join(f'{name}="{text}"' for name, text in sorted(quoted))
        spelt.append((pairs and f"{{{pairs}}}", row))
    return spelt


def _family(name: str, metric: Metric, rows: _Spelt) -> str:
    numbers, field = _Numbers(), metric.name
    samples = [
        labels + numbers[value]
        for labels, row in rows
        if isinstance(value := row.values.get(field), (int, float))
    ]
    head = f"# HELP {name} {_escaped(metric.meaning)}\n# TYPE {name} {metric.kind}\n"
    return name.join([head, *samples]) if samples else ""


def _hami_families(labelled: dict[str, Labelled]) -> Iterator[str]:
    theirs = {each.name: hami.relabelled(each, labelled[each.name]) for each in (GPU, TENANT)}
    spelt = {name: _spelt_out(rows) for name, rows in theirs.items()}
    for name, measurement, field in hami.HAMI_NAMES:
        metric = next(metric for metric in measurement.metrics if metric.name == field)
        yield _family(name, metric, spelt[measurement.name])
    allocations = _spelt_out(list(hami.allocations(theirs[GPU.name], theirs[TENANT.name])))
    for metric in (hami.ALLOCATED, hami.RATIO):
        yield _family(metric.name, metric, allocations)


def exposition(rows: Sequence[Row], *, hami_names: bool) -> bytes:
    labelled: dict[str, Labelled] = {measurement.name: [] for measurement in MEASUREMENTS}
    for row in rows:
        labels = {name: printable(value) for name, value in row.tags.items() if value}
        labelled[row.measurement.name].append((labels, row))
    families = []
    for measurement in MEASUREMENTS:
        spelt = _spelt_out(labelled[measurement.name])
        families += [_family(series_name(measurement, m), m, spelt) for m in measurement.metrics]
    if hami_names:
        families += _hami_families(labelled)
    return "".join(families).encode()
