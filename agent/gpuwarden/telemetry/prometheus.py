"""Rows as Prometheus series, under our names and optionally HAMi's."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import Metric as Family
from prometheus_client.registry import Collector

from gpuwarden.telemetry.metrics import GPU, MEASUREMENTS, TENANT, Measurement, Metric, Row
from gpuwarden.text import printable

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
# HAMi's `_ratio` series run from 0 to 100, as ours do.
HAMI_NAMES = (
    ("hami_host_gpu_memory_used_bytes", GPU, "memory_used_bytes"),
    ("hami_host_gpu_utilization_ratio", GPU, "utilization_percent"),
    ("hami_vgpu_memory_used_bytes", TENANT, "memory_used_bytes"),
    ("hami_vgpu_memory_limit_bytes", TENANT, "memory_limit_bytes"),
    ("hami_container_device_utilization_ratio", TENANT, "usage_percent"),
)
HAMI_NAMESPACE = "gpuwarden"

_Labelled = list[tuple[dict[str, str], Row]]


def series_name(measurement: Measurement, metric: Metric) -> str:
    return f"{measurement.name}_{metric.name}" + "_total" * (metric.kind == "counter")


def _family(name: str, metric: Metric, rows: _Labelled) -> Family:
    family = Family(name.removesuffix("_total"), metric.meaning, metric.kind)
    for labels, row in rows:
        if isinstance(value := row.values.get(metric.name), int | float):
            family.add_sample(name, labels, float(value))
    return family


def _in_hami_terms(measurement: Measurement, rows: _Labelled) -> _Labelled:
    cards: Counter[tuple[str, str, str]] = Counter()
    relabelled = []
    for ours, row in rows:
        labels = {"device_uuid": ours.get("uuid", "")}
        if measurement is GPU:
            labels |= {"node": ours["node"], "device_index": ours["gpu"]}
            labels["device_type"] = ours.get("model", "")
        elif row.values.get("processes") != 0:
            who = (
                ours.get("namespace", HAMI_NAMESPACE),
                ours.get("pod", ours["tenant"]),
                ours.get("container", ours["tenant_id"]),
            )
            labels |= dict(zip(("namespace", "pod", "container"), who, strict=True))
            labels["vdevice_index"] = str(cards[who])
            cards[who] += 1
        else:
            continue
        if "simulated" in ours:
            labels["simulated"] = ours["simulated"]
        relabelled.append((labels, row))
    return relabelled


@dataclass
class _Rows(Collector):
    rows: Sequence[Row]
    hami_names: bool

    def collect(self) -> Iterator[Family]:
        return (family for family in self._families() if family.samples)

    def _families(self) -> Iterator[Family]:
        labelled: dict[str, _Labelled] = {measurement.name: [] for measurement in MEASUREMENTS}
        for row in self.rows:
            labels = {name: printable(value) for name, value in row.tags.items() if value}
            labelled[row.measurement.name].append((labels, row))
        for measurement in MEASUREMENTS:
            for metric in measurement.metrics:
                yield _family(series_name(measurement, metric), metric, labelled[measurement.name])
        for name, measurement, field in HAMI_NAMES if self.hami_names else ():
            metric = next(metric for metric in measurement.metrics if metric.name == field)
            yield _family(name, metric, _in_hami_terms(measurement, labelled[measurement.name]))


def exposition(rows: Sequence[Row], *, hami_names: bool) -> bytes:
    return generate_latest(_Rows(rows, hami_names))
