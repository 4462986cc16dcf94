"""The case that asks whether any framework's allocator can take a tenant over its cap."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import NamedTuple

from gpuwarden.bench import memory_verdicts
from gpuwarden.bench.launches import CAP_MIB, Launch, python
from gpuwarden.bench.memory_verdicts import PREALLOCATED_PERCENT, Churn
from gpuwarden.bench.memory_watch import MemoryWatch
from gpuwarden.bench.rig import Rig
from gpuwarden.bench.verdicts import Row, unmeasured

# For the programs of later cases, which are getting ready meanwhile.
SPARE_MIB = 16000
CEILING_MIB = CAP_MIB + 2000
PREPARE_TIMEOUT = 25
CHURN_TIMEOUT = 30


class Churner(NamedTuple):
    subject: str
    mode: str
    launch: Launch
    preallocates: bool = False


def torch_churner(mode: str, setting: str) -> Churner:
    launch = python("torch", "churn", "torch", PYTORCH_CUDA_ALLOC_CONF=setting)
    return Churner("PyTorch", mode, launch.tenant(f"churn-torch-{mode}"))


def jax_churner(mode: str) -> Churner:
    preallocates = mode == "default"
    variables = {
        "JAX_PLATFORMS": "cuda",
        "XLA_PYTHON_CLIENT_ALLOCATOR": mode,
        "XLA_PYTHON_CLIENT_PREALLOCATE": str(preallocates).lower(),
    }
    launch = python("jax", "churn", "jax", **variables)
    return Churner("JAX", mode, launch.tenant(f"churn-jax-{mode}"), preallocates)


CHURNERS = (
    jax_churner("default"),  # First, because it is the slowest.
    torch_churner("default", "backend:native"),
    torch_churner("expandable", "expandable_segments:True"),
    torch_churner("cudaMallocAsync", "backend:cudaMallocAsync"),
    Churner("CuPy", "default", python("cupy", "churn", "cupy").tenant("churn-cupy")),
    jax_churner("platform"),  # The default pool may stop short of the cap; this one cannot.
)


def churn_all(rig: Rig) -> Iterator[Row]:
    """As many at a time as the card has room for, so that only a cap can refuse them."""
    threads = ThreadPoolExecutor(max(1, (rig.device.free_mib() - SPARE_MIB) // CAP_MIB))
    try:
        with MemoryWatch(rig.device) as watch:
            for done in as_completed(threads.submit(rows, rig, watch, each) for each in CHURNERS):
                yield from done.result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def rows(rig: Rig, watch: MemoryWatch, churner: Churner) -> list[Row]:
    found = []
    try:
        for row in churn(rig, watch, churner):
            found.append(row)
    except Exception as error:
        found.append(unmeasured("allocators", f"{churner.subject}, {churner.mode}", error))
    rig.send_away([churner.launch])
    return found


def churn(rig: Rig, watch: MemoryWatch, churner: Churner) -> Iterator[Row]:
    worker = rig.launched(churner.launch)
    pid, floor = worker.process.pid, None
    name = f"{churner.subject} {worker.reports['started']['version']}"
    mode = worker.ask("prepare", "ready", PREPARE_TIMEOUT)["mode"]
    if churner.preallocates:
        floor = CAP_MIB * PREALLOCATED_PERCENT / 100
        held = rig.device.held_mib().get(pid)
        yield memory_verdicts.preallocation(f"{name}, preallocation", CAP_MIB, held)
    report = worker.ask(f"churn {CEILING_MIB}", "churned", CHURN_TIMEOUT)
    seen = Churn(
        watch.peak(pid),
        report["refused"],
        report["usable"],
        right_allocator=None if mode is None else mode == churner.mode,
        unharmed=rig.is_unharmed(worker),
    )
    yield memory_verdicts.churn(f"{name}, {churner.mode}", CAP_MIB, seen, floor)
