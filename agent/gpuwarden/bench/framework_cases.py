"""Cases that ask whether real programs behave under the shim as they do without it."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gpuwarden.bench import memory_verdicts
from gpuwarden.bench.launches import Launch, compiled, python
from gpuwarden.bench.memory_watch import MemoryWatch
from gpuwarden.bench.rig import Rig
from gpuwarden.bench.verdicts import Row
from gpuwarden.bench.workers import Worker

SHIM = "libgpuwarden-shim"
SHARE = 30
RAMP_SECONDS, ALONE_SECONDS = 0.3, 1.4
SETTLE_SECONDS, HELD_SECONDS = 1.2, 3
PROBE_CAP_MIB = 4000
PROBE_TIMEOUT = 8
WORKS, OUT_OF_MEMORY = "cudaSuccess", "cudaErrorMemoryAllocation"


class Framework(NamedTuple):
    subject: str
    plain: Launch
    tenant: Launch


def framework(subject: str, name: str, launch: Launch) -> Framework:
    tenant = launch.tenant(f"{name}-tenant", share=SHARE)
    return Framework(subject, launch.plain(f"{name}-plain"), tenant)


def torch_feature(subject: str, name: str, needs: str = "torch", **variables: str) -> Framework:
    return framework(subject, name, python(needs, "torch_features", name, **variables))


JAX_ON_DEMAND = {"JAX_PLATFORMS": "cuda", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
FRAMEWORKS = (
    torch_feature("PyTorch eager", "eager"),
    framework("JAX", "jax", python("jax", "jax_load", **JAX_ON_DEMAND)),
    framework("CuPy", "cupy", python("cupy", "cupy_load")),
    framework("Triton", "triton", python("triton torch", "triton_load")),
    framework("per-thread streams, nvcc", "nvcc", compiled("per_thread_load.cu")),
    torch_feature("DataLoader workers, PyTorch", "loader"),
    torch_feature("NCCL", "nccl", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1", NCCL_DEBUG="WARN"),
    # A pool of compilers would take longer to start than the few kernels take to build.
    torch_feature("torch.compile", "compile", "torch triton", TORCHINDUCTOR_COMPILE_THREADS="1"),
)


class Probe(NamedTuple):
    subject: str
    expected: Mapping[str, object]  # How each step ends, and the sum that the kernels leave.
    launches: tuple[Launch, ...]  # The tenant, and then any twin that has no shim.


def probe(subject: str, name: str, expected: Mapping[str, object], twin: bool = False) -> Probe:
    launch = compiled("probes.cu", name, str(PROBE_CAP_MIB))
    tenant = launch.tenant(f"{name}-tenant", PROBE_CAP_MIB, SHARE)
    return Probe(subject, expected, (tenant, launch.plain(f"{name}-plain")) if twin else (tenant,))


CAPTURE_STEPS = ("allocation", "first launch", "free", "end of capture", "replay")
PROBES = (
    probe(
        "allocation and first launch beside a capture",
        "capture",
        {**dict.fromkeys(CAPTURE_STEPS, WORKS), "sum": 111},
        twin=True,
    ),
    probe(
        "graph with allocation nodes",
        "graph",
        {"under the cap": WORKS, "over the cap": OUT_OF_MEMORY, "under it again": WORKS, "sum": 2},
    ),
    probe(
        "kernel with a large local array",
        "local",
        {"nearly full": OUT_OF_MEMORY, "with room": WORKS, "sum": 1},
    ),
    probe(
        "managed memory",
        "managed",
        {"32 of 128 MiB left": WORKS, "192 MiB more": OUT_OF_MEMORY, "sum": 1},
    ),
)


def run_probe(rig: Rig, probe: Probe) -> Iterator[Row]:
    tenant, *twins = map(rig.launched, probe.launches)
    with MemoryWatch(rig.device) as watch:
        outcomes = tenant.ask("probe", "probed", PROBE_TIMEOUT)
    held = rig.device.held_mib().get(tenant.process.pid)
    # The driver takes some memory before the shim can know, so the peak is told but not judged.
    figures = {"peak, MiB": watch.peak(tenant.process.pid).mib, "at the end, MiB": held}
    checks = memory_verdicts.cap_check(held, PROBE_CAP_MIB)
    checks["not killed"] = rig.is_unharmed(tenant)
    for twin in twins:
        checks["as without the shim"] = twin.ask("probe", "probed", PROBE_TIMEOUT) == outcomes
    yield memory_verdicts.probe(probe.subject, probe.expected, outcomes, figures, checks)
    rig.send_away(probe.launches)


def both_ready(rig: Rig, framework: Framework) -> tuple[str, Worker, Worker]:
    try:
        plain = rig.launched(framework.plain, "ready")
        tenant = rig.launched(framework.tenant, "ready")
    except Exception:
        rig.send_away([framework.plain, framework.tenant])  # The other may still be at work.
        raise
    return f"{framework.subject} {tenant.reports['started']['version']}", plain, tenant


def same_results(rig: Rig, framework: Framework) -> Iterator[Row]:
    subject, plain, tenant = both_ready(rig, framework)
    yield memory_verdicts.same_results(
        subject,
        tenant.reports["ready"]["digest"],
        plain.reports["ready"]["digest"],
        tenant.process.has_loaded(SHIM) and not plain.process.has_loaded(SHIM),
        tenant.reports["ready"]["proofs"],
    )


def held_to_share(rig: Rig, framework: Framework) -> Iterator[Row]:
    subject, plain, tenant = both_ready(rig, framework)
    alone = rig.observe(plain.name, plain.go() + RAMP_SECONDS, ALONE_SECONDS)
    rig.rates_alone[plain.name] = rate_alone = plain.rate(alone)
    plain.halt()
    window = rig.observe(tenant.name, tenant.go() + SETTLE_SECONDS, HELD_SECONDS)
    usage, gated = rig.usage(tenant, rate_alone, window), rig.agent.is_gating(tenant.name)
    tenant.halt()
    # Its credit is spent, so these launches are really held.
    same = tenant.ask("digest", "digest")["digest"] == plain.reports["ready"]["digest"]
    busy_alone = rig.device.utilisation(alone)[0].mean
    yield memory_verdicts.held(subject, SHARE, usage, busy_alone, gated, same)
