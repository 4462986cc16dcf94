"""Every key that the earlier release knows. Any other keeps its agent from starting."""

from collections.abc import Iterator
from typing import Any

# None stands for a value that is kept whole, and "*" for any key. A list has its items' shape.
Shape = dict[str, "Shape"] | None


def _keys(names: str, **tables: Shape) -> dict[str, Shape]:
    return dict.fromkeys(names.split()) | tables


LIMITS = _keys("cores memory on_overrun grace_seconds weight priority ceiling policy")
RAISABLE = ("cores", "memory", "weight", "priority", "ceiling", "policy")
_GPU = _keys("policy max_tenants equal_slices turn_ms memory_overcommit max_cores admission")
CONFIG = _keys(
    "",
    api=_keys("group host port token token_file tls_certificate tls_key"),
    containers=_keys(
        "allow_opt_out allow_high_priority elastic_hami_shares round_sgpu_memory "
        "hami_memory_factor volcano_memory_factor run_folder"
    ),
    control=_keys(
        "period_ms solo_period_ms",
        gate=_keys("kp ki kd burst_ms queue_ms short_queue_ms"),
        pause=_keys("kp ki kd longest_stop_seconds"),
        memory=_keys("overhead_allowance_mib"),
    ),
    dcgm=_keys("mode address library"),
    default=LIMITS,
    gpu=_GPU | _keys("index uuid"),
    gpus=_GPU,
    influxdb=_keys(
        "url api bucket org token token_file ca_file flush_seconds timeout_seconds spool_mib"
    ),
    kubernetes=_keys(
        "mode node kubeconfig placement replicas dialects allow_raising follow_mig_label "
        "plugin_folder pod_resources_socket"
    ),
    prometheus=_keys("host port hami_names"),
    telemetry=_keys("node interval_seconds history_seconds"),
    tenant=LIMITS | _keys("cgroup unit slurm_job container name"),
)
TENANTS_VERSION, PODS_VERSION = 3, 1
TENANT = _keys(
    "id name cgroup incarnation",
    run=_keys("boot_id pid start_ticks gpus", limits=LIMITS),
    container=_keys(
        "runtime id name",
        limits=LIMITS,
        gpu_limits={"*": LIMITS},
        pod=_keys("uid namespace name container"),
    ),
    override=LIMITS,
    gpu_overrides={"*": LIMITS},
)
POD = _keys(
    "uid namespace name annotations first_annotations xgpu_cards is_admitted ids",
    containers=_keys("name kind resources environment"),
    grants={"*": _keys("devices", cards={"*": LIMITS}, raised=LIMITS)},
)


def prune(value: Any, shape: Shape, path: str = "") -> Iterator[str]:
    """Removes the keys that the shape lacks, and yields their names."""
    if shape and isinstance(value, list):
        for number, item in enumerate(value):
            yield from prune(item, shape, f"{path}[{number}]")
    elif shape and isinstance(value, dict):
        for key in list(value):
            name = f"{path}.{key}".removeprefix(".")
            if key in shape or "*" in shape:
                yield from prune(value[key], shape.get(key, shape.get("*")), name)
            else:
                del value[key]
                yield name


def pruned(document: dict[str, Any], shape: Shape) -> dict[str, Any]:
    list(prune(document, shape))
    return document
