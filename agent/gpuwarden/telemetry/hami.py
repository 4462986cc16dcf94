"""Our rows under the names and labels that HAMi's dashboards ask for."""

from collections import Counter
from collections.abc import Iterator

from gpuwarden.telemetry.metrics import GPU, TENANT, Measurement, Metric, Row

# These `_ratio` series run from 0 to 100, as ours do. HAMi's scheduler reports what it has
# allocated, and what it may allocate, which includes overcommit.
HAMI_NAMES = (
    ("hami_host_gpu_memory_used_bytes", GPU, "memory_used_bytes"),
    ("hami_host_gpu_utilization_ratio", GPU, "utilization_percent"),
    ("hami_gpu_memory_limit_bytes", GPU, "memory_bookable_bytes"),
    ("hami_gpu_core_limit_ratio", GPU, "cores_bookable_percent"),
    ("hami_gpu_core_allocated_ratio", GPU, "cores_booked_percent"),
    ("hami_gpu_shared_count", GPU, "tenants_booked"),
    ("hami_vgpu_memory_used_bytes", TENANT, "memory_used_bytes"),
    ("hami_vgpu_memory_limit_bytes", TENANT, "memory_limit_bytes"),
    ("hami_container_device_utilization_ratio", TENANT, "usage_percent"),
)
ALLOCATED = Metric(
    "hami_gpu_memory_allocated_bytes",
    int,
    "Booked memory, or the whole card while a tenant with a cap of 100 % is on it",
)
RATIO = Metric(
    "hami_node_gpu_memory_allocated_ratio", float, "Allocated over bookable memory, from 0 to 1"
)
HAMI_NAMESPACE = "gpuwarden"

Labelled = list[tuple[dict[str, str], Row]]


def relabelled(measurement: Measurement, rows: Labelled) -> Labelled:
    cards: Counter[tuple[str, str, str]] = Counter()
    theirs = []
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
        theirs.append((labels, row))
    return theirs


def allocations(cards: Labelled, tenants: Labelled) -> Iterator[tuple[dict[str, str], Row]]:
    """A cap of the whole card books nothing here, and all of the card in HAMi."""
    caps = {
        (labels["device_uuid"], row.values.get("memory_limit_bytes"))
        for labels, row in tenants
        if not (row.values.get("memory_request_bytes") or "memory_swapped_bytes" in row.values)
    }
    for labels, row in cards:
        booked, most, whole = (
            row.values.get(f"memory_{part}_bytes") for part in ("booked", "bookable", "total")
        )
        if isinstance(booked, int) and isinstance(most, int) and isinstance(whole, int) and most:
            given = max(booked, whole) if (labels["device_uuid"], whole) in caps else booked
            yield labels, Row(GPU, row.tags, {ALLOCATED.name: given, RATIO.name: given / most})
