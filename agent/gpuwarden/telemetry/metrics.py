"""The table of metrics. InfluxDB points, Prometheus series and the reference page come from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Value = float | int | str | None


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


TAGS = {
    "node": "The host's name, or `telemetry.node`",
    "simulated": "`true` on the simulated driver, and otherwise absent",
    "gpu": "The GPU's index",
    "uuid": "The GPU's UUID",
    "model": "The GPU's product name",
    "tenant": "The tenant's name",
    "tenant_id": "The tenant's id, which tells apart two of one name",
    "owner": "The name of the tenant's [owner](owners.md)",
    "namespace": "On Kubernetes, its pod's namespace, and otherwise absent",
    "pod": "On Kubernetes, its pod's name",
    "container": "On Kubernetes, its name in the pod",
    "kind": "The kind of event, as in `GET /v1/events`",
}
_NODE = ("node", "simulated")
_GPU = (*_NODE, "gpu", "uuid")
_TENANT = (*_GPU, "tenant", "tenant_id", "owner", "namespace", "pod", "container")

TENANT = Measurement(
    "gpuwarden_tenant",
    "One tenant on one GPU",
    _TENANT,
    (
        Metric("usage_percent", float, "Its part of the GPU's time, over the last 1 to 5 s"),
        Metric(
            "target_percent", float, "What it may use now, which can move with its neighbours' use"
        ),
        Metric("cores_limit_percent", int, "The share that it was given"),
        Metric("guarantee_percent", float, "Its cores or its equal slice, unless policy is off"),
        Metric("ceiling_percent", int, "The most that it may use by borrowing or by weight"),
        Metric("weight", int, "The weight that it was given"),
        Metric("priority", int, "0 for low, 1 for normal, 2 for high"),
        Metric("policy", str, "`strict`, `elastic` or `off`, as in force for it"),
        Metric("gives_way", int, "1 while it waits now and then for a tenant of higher priority"),
        counter("gpu_seconds", float, "GPU time used, for chargeback"),
        Metric("throttled", int, "1 while its share is what slows it"),
        counter("throttled_seconds", float, "Time held at the gate, or paused"),
        Metric("share_unmet", int, "1 while it has work but neighbours keep it below its share"),
        Metric("on_gate", int, "1 while the gate enforces its share"),
        Metric("on_pause", int, "1 while pausing enforces its share"),
        Metric("reason", str, "Its state in words, as in `status`"),
        Metric("pid_proportional", float, "The PID's proportional term"),
        Metric("pid_integral", float, "The PID's integral term"),
        Metric("pid_derivative", float, "The PID's derivative term"),
        Metric(
            "output_percent",
            float,
            "Its target as the gate's trim corrects it, or the pause's duty",
        ),
        Metric(
            "memory_used_bytes",
            int,
            "Resident or swapped, with contexts and ungranted managed memory",
        ),
        Metric("memory_limit_bytes", int, "Its memory cap"),
        Metric("memory_free_bytes", int, "What is left under the cap"),
        counter("memory_refusals", int, "Allocations refused"),
        counter("memory_kills", int, "Processes that were signalled to end for an overrun"),
        Metric("memory_request_bytes", int, "The memory that it is guaranteed"),
        Metric("memory_resident_bytes", int, "With swap, what it has on the card"),
        Metric("memory_swapped_bytes", int, "What it has on the host alone"),
        Metric("memory_unmovable_bytes", int, "The resident part that cannot be swapped"),
        Metric("swap_host_bytes", int, "Its host pages, with those kept for its next swap"),
        Metric("swap_failing", int, "1 while it is passed over because it did not swap out"),
        Metric("waits_for_memory", int, "1 while an allocation or a wake-up waits for room"),
        counter("wakes", int, "Wake-ups. Each counts on only one of its GPUs."),
        counter("wake_seconds", float, "The delays of those wake-ups"),
        Metric("last_wake_seconds", float, "The delay of its latest wake-up"),
        Metric("processes", int, "Its processes on the GPU"),
    ),
)

GPU = Measurement(
    "gpuwarden_gpu",
    "One GPU",
    (*_GPU, "model"),
    (
        Metric("readable", int, "1 while NVML lists its processes, so that limits are enforced"),
        Metric("tenants", int, "Tenants with a process on it"),
        Metric("policy", str, "`strict`, `elastic` or `off`"),
        Metric("cores_booked_percent", float, "The sum of its tenants' shares"),
        Metric("memory_booked_bytes", int, "The memory that its tenants book"),
        Metric("overbooked", int, "1 while it has more booked than its settings admit"),
        Metric("utilization_percent", float, "The part of the time that any kernel ran"),
        Metric("memory_used_bytes", int, "Memory in use"),
        Metric("memory_total_bytes", int, "Its memory"),
        Metric("memory_unattributed_bytes", int, "Memory that no known process holds"),
        Metric("memory_resident_bytes", int, "If any tenant has swap, what all have on the card"),
        Metric("memory_swapped_bytes", int, "What they have on the host alone"),
        Metric("memory_unmovable_bytes", int, "The resident part that cannot be swapped"),
        Metric("power_watts", float, "Power drawn"),
        Metric("power_limit_watts", float, "The power limit in force"),
        Metric("sm_clock_hertz", int, "The SM clock"),
        Metric("memory_clock_hertz", int, "The memory clock"),
        Metric("temperature_celsius", int, "The GPU's temperature"),
        Metric("throttle_reasons", int, "NVML's bit mask of reasons for lowered clocks"),
        Metric("slowed_by_power", int, "1 while a power cap or brake lowers the clocks"),
        Metric("slowed_by_heat", int, "1 while heat lowers the clocks"),
        Metric("slowed_by_hardware", int, "1 during a hardware slowdown"),
        counter("xid_errors", int, "XID errors"),
        Metric("last_xid", int, "The number of the latest XID error"),
        Metric("activity_source", str, "`dcgm` or `gpm`: where the next eight come from"),
        Metric("sm_active_percent", float, "The part of the time that SMs had a warp"),
        Metric("sm_occupancy_percent", float, "Resident warps, against the most that fit"),
        Metric("tensor_active_percent", float, "The part of the time that tensor cores worked"),
        Metric("dram_active_percent", float, "Memory bandwidth in use"),
        Metric("pcie_tx_bytes_per_second", float, "Sent over PCIe"),
        Metric("pcie_rx_bytes_per_second", float, "Received over PCIe"),
        Metric("nvlink_tx_bytes_per_second", float, "Sent over NVLink"),
        Metric("nvlink_rx_bytes_per_second", float, "Received over NVLink"),
        counter("anomalies", int, "Readings that failed or were set aside"),
    ),
)

AGENT = Measurement(
    "gpuwarden_agent",
    "The agent",
    _NODE,
    (
        Metric("uptime_seconds", float, "Time since it started"),
        Metric("tick_age_seconds", float, "Time since the slowest GPU's loop last finished a tick"),
        counter("cpu_seconds", float, "CPU time used"),
        Metric("resident_bytes", int, "Memory resident"),
        Metric("swap_space_used_bytes", int, "Host pages that tenants hold for swap"),
        Metric("swap_space_bytes", int, "The most that `node.swap_space` allows"),
        counter("pacer_restarts", int, "Times that the pacer died or hung"),
        counter("scheduler_restarts", int, "Times that the scheduler died or hung"),
        Metric("dcgm_connected", int, "1 while DCGM answers; absent if it is off or not installed"),
        Metric("influxdb_up", int, "1 if the last write reached InfluxDB"),
        counter("points_written", int, "Points that InfluxDB accepted"),
        counter("points_rejected", int, "Points that InfluxDB refused, which are not sent again"),
        counter("points_dropped", int, "Points lost to a full spool or disk"),
        Metric("spool_bytes", int, "The size of the points that wait on disk"),
    ),
)

EVENT = Measurement(
    "gpuwarden_event",
    "One event, in InfluxDB only",
    (*_TENANT, "kind"),
    (
        Metric("message", str, "What happened, and why"),
        Metric("pid", int, "The process concerned"),
        Metric("process_bytes", int, "Its memory"),
        Metric("tenant_bytes", int, "Its tenant's memory"),
        Metric("limit_bytes", int, "Its tenant's cap"),
    ),
)

MEASUREMENTS = (TENANT, GPU, AGENT, EVENT)
