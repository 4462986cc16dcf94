"""Rows as Prometheus series, under our names and optionally HAMi's."""

from collections import Counter
from collections.abc import Sequence

from prometheus_client.utils import floatToGoString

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
_Spelt = list[tuple[str, Row]]


def series_name(measurement: Measurement, metric: Metric) -> str:
    return f"{measurement.name}_{metric.name}" + "_total" * (metric.kind == "counter")


def _escaped(text: str) -> str:
    return text.replace("\\", r"\\").replace("\n", r"\n")


def _spelt_out(rows: _Labelled) -> _Spelt:
    """Once a row. prometheus_client does it for every sample, which stalled a full node."""
    spelt = []
    for labels, row in rows:
        quoted = ((name, _escaped(text).replace('"', r"\"")) for name, text in labels.items())
        pairs = ",".join(f'{name}="{text}"' for name, text in sorted(quoted))
        spelt.append((pairs and f"{{{pairs}}}", row))
    return spelt


def _family(name: str, metric: Metric, rows: _Spelt) -> str:
    samples = "".join(
        f"{name}{labels} {floatToGoString(value)}\n"  # type: ignore[no-untyped-call]
        for labels, row in rows
        if isinstance(value := row.values.get(metric.name), (int, float))
    )
    head = f"# HELP {name} {_escaped(metric.meaning)}\n# TYPE {name} {metric.kind}\n"
    return samples and head + samples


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


def exposition(rows: Sequence[Row], *, hami_names: bool) -> bytes:
    labelled: dict[str, _Labelled] = {measurement.name: [] for measurement in MEASUREMENTS}
    for row in rows:
        labels = {name: printable(value) for name, value in row.tags.items() if value}
        labelled[row.measurement.name].append((labels, row))
    families = []
    for measurement in MEASUREMENTS:
        spelt = _spelt_out(labelled[measurement.name])
        families += [_family(series_name(measurement, m), m, spelt) for m in measurement.metrics]
    for name, measurement, field in HAMI_NAMES if hami_names else ():
        metric = next(metric for metric in measurement.metrics if metric.name == field)
        spelt = _spelt_out(_in_hami_terms(measurement, labelled[measurement.name]))
        families.append(_family(name, metric, spelt))
    return "".join(families).encode()
