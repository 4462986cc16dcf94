"""Whether what the agent reports is what happened."""

import time
from collections.abc import Iterator
from statistics import fmean

from prometheus_client.parser import text_string_to_metric_families

from gpuwarden.bench.processes import sleep_until
from gpuwarden.bench.rig import Rig, Role
from gpuwarden.bench.share_cases import PAIR, SETTLE_SECONDS
from gpuwarden.bench.verdicts import Row, within

SECONDS = 30
ACTIVITY = (
    "sm_active_percent",
    "sm_occupancy_percent",
    "tensor_active_percent",
    "dram_active_percent",
    "pcie_tx_bytes_per_second",
    "pcie_rx_bytes_per_second",
)
OTHER_VITALS = (
    "nvlink_tx_bytes_per_second",
    "power_watts",
    "temperature_celsius",
    "sm_clock_hertz",
)

Scrape = dict[tuple[str, str | None], float]


def scrape(rig: Rig) -> Scrape:
    """By series and tenant."""
    families = text_string_to_metric_families(rig.agent.metrics())
    return {
        (sample.name, sample.labels.get("tenant")): sample.value
        for family in families
        for sample in family.samples
        if sample.labels.get("gpu") in (None, str(rig.options.gpu))
    }


def mean(scrapes: list[Scrape], name: str, tenant: str | None = None) -> float | None:
    """Unknown if any scrape lacks it."""
    values = [each[name, tenant] for each in scrapes if (name, tenant) in each]
    return fmean(values) if len(values) == len(scrapes) else None


def rate(scrapes: list[Scrape], name: str, tenant: str | None = None) -> float:
    """In percent, by the agent's own clock, since a scrape shows the last second's figures."""
    first, last, clock = scrapes[0], scrapes[-1], ("gpuwarden_agent_uptime_seconds", None)
    return 100 * (last[name, tenant] - first[name, tenant]) / (last[clock] - first[clock])


def reported(rig: Rig) -> Iterator[Row]:
    alone = {load: rig.rate_alone(load) for load in PAIR}
    workers = {load: rig.run_at(Role(load, "gate"), share) for load, share in PAIR.items()}
    began, scrapes = time.monotonic() + SETTLE_SECONDS + 1, []
    for second in range(SECONDS + 1):
        sleep_until(began + second)
        scrapes.append(scrape(rig))
    window = rig.observe("telemetry", began, SECONDS)
    for load, worker in workers.items():
        usage = rig.usage(worker, alone[load], window)
        figures = {
            "usage_percent": mean(scrapes, "gpuwarden_tenant_usage_percent", worker.name),
            "gpu_seconds, %": rate(scrapes, "gpuwarden_tenant_gpu_seconds_total", worker.name),
        }
        checks = {f"{name} = work ±3": within(it, usage.work, 3) for name, it in figures.items()}
        yield Row("telemetry", f"{load} at {PAIR[load]}", usage, figures, checks)
    vitals = {name: mean(scrapes, f"gpuwarden_gpu_{name}") for name in (*ACTIVITY, *OTHER_VITALS)}
    yield Row(
        "telemetry", "the card", None, vitals, {f"{n} > 0": bool(vitals[n]) for n in ACTIVITY}
    )
