"""Prints docs/reference/metrics.md."""

from gpuwarden.telemetry.hami import ALLOCATED, HAMI_NAMES, HAMI_NAMESPACE, RATIO
from gpuwarden.telemetry.metrics import MEASUREMENTS, Measurement

INTRODUCTION = """\
# Metrics

<!-- Made by `make docs`. -->

Each heading is an InfluxDB measurement, with its fields below. A Prometheus series joins the two names, as in
`gpuwarden_tenant_usage_percent`. Text fields are in InfluxDB only. A figure that is unknown or does not apply is
left out. [Monitoring](../guide/monitoring.md) shows how to collect them.

A counter's Prometheus series ends in `_total`. Its InfluxDB field holds the increase since the previous point, so
add it up with `sum()`.

All series have the tag `node`, and `simulated` on the simulator. A GPU's add `gpu` (its index), `uuid` and `model`.
A tenant's add `gpu`, `uuid`, `tenant` (its name), `tenant_id` and `owner`, and on Kubernetes `namespace`, `pod` and
`container`. Events add `kind`. Control characters in names are spelt out.

A tenant's series go on for a minute after it leaves. `gpu_seconds` errs low: it misses time when no agent ran,
and processes that live for under a second.
"""
HAMI = f"""\
## HAMi's names

`prometheus.hami_names` adds these series, with HAMi's labels. Outside Kubernetes, `pod` is the tenant's name,
`container` its id, and `namespace` is `{HAMI_NAMESPACE}`.
"""


def _section(measurement: Measurement) -> list[str]:
    names: dict[str, list[str]] = {}
    for metric in measurement.metrics:
        kind = " (counter)" if metric.kind == "counter" else " (text)" * (metric.type is str)
        names.setdefault(f"{kind}: {metric.meaning}.", []).append(f"`{metric.name}`")
    fields = [f"- {', '.join(alike)}{meaning}" for meaning, alike in names.items()]
    return [f"## {measurement.name}\n", f"{measurement.subject}.\n", *fields, ""]


def page() -> str:
    lines = [INTRODUCTION]
    for measurement in MEASUREMENTS:
        lines += _section(measurement)
    lines.append(HAMI)
    lines += [f"- `{name}`: `{ours.name}_{field}`" for name, ours, field in HAMI_NAMES]
    lines += [f"- `{metric.name}`: {metric.meaning}." for metric in (ALLOCATED, RATIO)]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(page(), end="")
