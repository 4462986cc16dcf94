"""The table of metrics. InfluxDB points, Prometheus series and the reference page come from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Value = float | int | str | None
IDLE_SECONDS = 60  # so that a server's pause between two requests is not counted


@dataclass(frozen=True)
class Metric:
    name: str
    type: type[float] | type[int] | type[str]  # fixed, since InfluxDB refuses a field that changes
    meaning: str
    kind: Literal["gauge", "counter"] = "gauge"


@dataclass(frozen=True)
class Measurement:
    name: str
    subject: str
    tags: tuple[str, ...]
    metrics: tuple[Metric, ...]


@dataclass(frozen=True)
class Row:
    """One subject at one instant. Counters are totals, and a value that is unknown is None."""

    measurement: Measurement
    tags: Mapping[str, str | None]
    values: Mapping[str, Value]


def counter(name: str, type: type[float] | type[int], meaning: str) -> Metric:
    return Metric(name, type, meaning, "counter")


def alike(type: type[float] | type[int], meaning: str, *names: str) -> list[Metric]:
    """Gauges that one sentence explains."""
    return [Metric(name, type, meaning) for name in names]


_NODE = ("node", "simulated")
_GPU = (*_NODE, "gpu", "uuid")
_TENANT = (*_GPU, "tenant", "tenant_id", "owner", "namespace", "pod", "container")
_RESIDENCY = alike(
    int,
    "With swap, memory on the card, on the host, and unable to leave the card",
    "memory_resident_bytes",
    "memory_swapped_bytes",
    "memory_unmovable_bytes",
)

TENANT = Measurement(
    "gpuwarden_tenant",
    "One tenant on one GPU",
    _TENANT,
    (
        Metric("usage_percent", float, "Its part of the GPU's time, over the last 1 to 5 s"),
        Metric(
            "target_percent", float, "What it may use now, which moves with its neighbours' use"
        ),
        Metric("guarantee_percent", float, "Its share or equal slice, unless policy is off"),
        *alike(
            int,
            "The limit that it was given",
            "cores_limit_percent",
            "ceiling_percent",
            "weight",
            "memory_limit_bytes",
            "memory_request_bytes",
        ),
        Metric("priority", int, "0 for low, 1 for normal, 2 for high"),
        Metric("policy", str, "`strict`, `elastic` or `off`"),
        Metric("gives_way", int, "1 while it waits for higher priorities"),
        counter("gpu_seconds", float, "GPU time used, for chargeback"),
        Metric("throttled", int, "1 while its share slows it"),
        counter("throttled_seconds", float, "Time held back to keep to its share"),
        Metric("share_unmet", int, "1 while it has work but neighbours keep it below its share"),
        *alike(
            int,
            "1 while that enforces its share: the shim's gate, or pausing",
            "on_gate",
            "on_pause",
        ),
        Metric("reason", str, "Its state, as in `status`"),
        *alike(
            float, "The controller's term", "pid_proportional", "pid_integral", "pid_derivative"
        ),
        Metric("output_percent", float, "The part of the time that it may run"),
        Metric(
            "memory_used_bytes",
            int,
            "What counts against its cap, with contexts and swapped memory",
        ),
        Metric("memory_free_bytes", int, "What is left under the cap"),
        Metric("over_cap", int, "1 while over its cap, the driver's overhead aside"),
        Metric("idle_seconds", float, "Time since it worked on any GPU"),
        Metric("memory_idle_bytes", int, f"Its memory on the card, once idle for {IDLE_SECONDS} s"),
        counter("memory_refusals", int, "Allocations refused"),
        counter("memory_kills", int, "Processes ended for an overrun"),
        *_RESIDENCY,
        Metric("swap_host_bytes", int, "Host memory kept for its swaps"),
        Metric("swap_failing", int, "1 after it failed to swap out"),
        Metric("waits_for_memory", int, "1 while an allocation or a wake-up waits for room"),
        counter("wakes", int, "Wake-ups from swap, each counted on one GPU"),
        counter("wake_seconds", float, "The delays of its wake-ups"),
        Metric("last_wake_seconds", float, "The latest wake-up's delay"),
        Metric("processes", int, "Its processes on the GPU"),
    ),
)

GPU = Measurement(
    "gpuwarden_gpu",
    "One GPU",
    (*_GPU, "model"),
    (
        Metric("readable", int, "1 while its processes can be listed, so that limits are enforced"),
        Metric("tenants", int, "Tenants with a process on it"),
        Metric("policy", str, "`strict`, `elastic` or `off`"),
        Metric("cores_booked_percent", float, "What tenants have been promised, used or not"),
        *alike(
            int,
            "What tenants have been promised, used or not",
            "memory_booked_bytes",
            "tenants_booked",
        ),
        *alike(
            int, "The most that may be promised", "cores_bookable_percent", "memory_bookable_bytes"
        ),
        Metric("overbooked", int, "1 while more is booked than allowed"),
        counter("saved_seconds", float, "The extra card time needed to give each tenant its own"),
        counter("slowed_seconds", float, "Time that tenants were slowed while sharing it"),
        Metric("utilization_percent", float, "The part of the time that kernels ran"),
        Metric("memory_unattributed_bytes", int, "Memory that no known process holds"),
        *_RESIDENCY,
        *alike(float, "As the driver reports it", "power_watts", "power_limit_watts"),
        *alike(
            int,
            "As the driver reports it",
            "memory_used_bytes",
            "memory_total_bytes",
            "sm_clock_hertz",
            "memory_clock_hertz",
            "temperature_celsius",
        ),
        Metric("throttle_reasons", int, "NVML's bit mask of reasons for lowered clocks"),
        *alike(
            int,
            "1 while that lowers the clocks",
            "slowed_by_power",
            "slowed_by_heat",
            "slowed_by_hardware",
        ),
        counter("xid_errors", int, "XID errors, the driver's reports of faults"),
        Metric("last_xid", int, "The latest XID's number"),
        Metric("last_fault_age_seconds", float, "Time since an XID that programs do not cause"),
        Metric("activity_source", str, "`dcgm` or `gpm`: where the hardware counters come from"),
        *alike(
            float,
            "From the card's hardware counters",
            "sm_active_percent",
            "sm_occupancy_percent",
            "tensor_active_percent",
            "dram_active_percent",
            "pcie_tx_bytes_per_second",
            "pcie_rx_bytes_per_second",
            "nvlink_tx_bytes_per_second",
            "nvlink_rx_bytes_per_second",
        ),
        counter("anomalies", int, "Readings that failed or were set aside"),
    ),
)

AGENT = Measurement(
    "gpuwarden_agent",
    "The agent",
    _NODE,
    (
        Metric("uptime_seconds", float, "Time since it started"),
        Metric("tick_age_seconds", float, "Time since the slowest GPU's control loop ran"),
        Metric("dry_run", int, "1 in a dry run"),
        Metric("problems", int, "How many problems of its own `status` lists"),
        Metric("last_kill_age_seconds", float, "Time since it ended a process, across restarts"),
        counter("cpu_seconds", float, "CPU time used"),
        Metric("resident_bytes", int, "Its own memory"),
        Metric("swap_space_used_bytes", int, "Host memory that holds swaps"),
        Metric("swap_space_bytes", int, "What `node.swap_space` allows"),
        counter("pacer_restarts", int, "Times that this process of the agent's died or hung"),
        counter("scheduler_restarts", int, "Times that this process of the agent's died or hung"),
        *alike(int, "1 while that service answers", "dcgm_connected", "influxdb_up"),
        counter("points_written", int, "Points that InfluxDB accepted"),
        counter("points_rejected", int, "Points that InfluxDB refused, which are not sent again"),
        counter("points_dropped", int, "Points lost to a full spool or disk"),
        Metric("spool_bytes", int, "The size of the spool, where points wait on disk for InfluxDB"),
    ),
)

EVENT = Measurement(
    "gpuwarden_event",
    "One event, in InfluxDB only",
    (*_TENANT, "kind"),
    (
        Metric("message", str, "What happened, and why"),
        Metric("pid", int, "The process concerned"),
        *alike(
            int,
            "The process's memory, its tenant's, and the cap",
            "process_bytes",
            "tenant_bytes",
            "limit_bytes",
        ),
    ),
)

MEASUREMENTS = (TENANT, GPU, AGENT, EVENT)
