"""Prints docs/reference/metrics.md."""

from gpuwarden.telemetry.metrics import EVENT, MEASUREMENTS, TAGS, Measurement
from gpuwarden.telemetry.prometheus import HAMI_NAMES, HAMI_NAMESPACE

TYPES = {float: "float", int: "integer", str: "text"}
INTRODUCTION = """\
# Metrics

<!-- Made by `make docs` from agent/gpuwarden/telemetry/metrics.py. -->

Each heading is an InfluxDB measurement, and each row a field. The Prometheus series joins the two, as in
`gpuwarden_tenant_usage_percent`. Text fields are in InfluxDB only. A figure that is unknown, or that does
not apply, is left out.

A counter's Prometheus series ends in `_total`, and holds the total. Its InfluxDB field holds the increase
since the previous point, so `sum()` over any range needs no care for restarts.

`gpu_seconds` errs low. It leaves out time when no agent ran or the GPU could not be read, and much of the work of
processes that live for under a second. Beside a tenant that is not on the gate it is right only on average, and
includes the driver's switching between them.

The figures of [swap](../guide/swap.md#what-is-shown) are there only for tenants that take part in it, and for their GPUs.
`waits_for_memory` is there for every tenant of a GPU on which one has `swap` or a `memory_request`.

A tenant's series go on for a minute after its last process leaves the GPU, so that a final kill is seen.
"""


def _section(measurement: Measurement) -> list[str]:
    tags = ", ".join(f"`{tag}`" for tag in measurement.tags)
    which = "Tags, where they apply" if measurement is EVENT else "Tags"
    lines = [f"## {measurement.name}\n", f"{measurement.subject}. {which}: {tags}.\n"]
    lines += ["| Field | Type | |", "|---|---|---|"]
    for metric in measurement.metrics:
        kind = TYPES[metric.type] + " counter" * (metric.kind == "counter")
        lines.append(f"| `{metric.name}` | {kind} | {metric.meaning} |")
    return [*lines, ""]


def page() -> str:
    lines = [INTRODUCTION]
    for measurement in MEASUREMENTS:
        lines += _section(measurement)
    lines += ["## Tags\n", "| Tag | |", "|---|---|"]
    lines += [f"| `{tag}` | {meaning} |" for tag, meaning in TAGS.items()]
    lines += [
        "\n## HAMi's names\n",
        "`prometheus.hami_names` adds these series, with HAMi's labels. For a tenant outside Kubernetes,",
        f"`pod` is its name, `container` its id, and `namespace` is `{HAMI_NAMESPACE}`.\n",
        "| Series | The same as |",
        "|---|---|",
    ]
    lines += [f"| `{name}` | `{ours.name}_{field}` |" for name, ours, field in HAMI_NAMES]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(page(), end="")
