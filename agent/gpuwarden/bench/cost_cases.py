"""Cases that ask what the shim adds to a launch, an allocation, and the start of a process."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from gpuwarden.bench import memory_verdicts
from gpuwarden.bench.launches import CAP_MIB, Launch, compiled
from gpuwarden.bench.memory_verdicts import Timings
from gpuwarden.bench.rig import Rig
from gpuwarden.bench.verdicts import Row

# cuInit is slow and noisy, so it gets most of the time.
CUDA_START_SECONDS = 10
SPARE_SECONDS = 6


class Timing(NamedTuple):
    subject: str
    launch: Launch
    seconds: float
    enforcement: str | None = None  # that the agent must report, for a launch


def pair(subject: str, kind: str, size: int) -> Timing:
    launch = compiled("pair_cost.c", kind, str(size)).tenant(f"pair-{kind}-{size}")
    return Timing(f"{subject} and free", launch, seconds=1)


def launch(subject: str, name: str, *run_options: str) -> Timing:
    program = replace(compiled("launch_cost.c"), name=f"launch-{name}", run_options=[*run_options])
    return Timing(f"a launch {subject}", program, 1.5, "gate" if name == "share" else "none")


def start(subject: str, kind: str, seconds: float) -> Timing:
    launch = compiled("start_cost.c", kind, str(seconds)).tenant(f"start-{kind}")
    return Timing(subject, launch, seconds)


TIMINGS = (
    launch("with no limit", "free"),
    launch("under a cap", "cap", "--memory", f"{CAP_MIB}Mi"),
    launch("under a cap and a share", "share", "--memory", f"{CAP_MIB}Mi", "--cores", "99"),
    pair("64 MiB cuMemAlloc", "plain", 64 << 20),
    pair("4 KiB cuMemAlloc", "plain", 4 << 10),
    pair("1 MiB cuMemAllocAsync", "async", 1 << 20),
    start("start without CUDA", "idle", 0.5),
    start("start to the end of cuInit", "cuda", CUDA_START_SECONDS),
)


def cost(rig: Rig, timing: Timing) -> Iterator[Row]:
    worker = rig.launched(timing.launch)
    with rig.agent.undisturbed():
        report = worker.ask("time", "timed", timing.seconds + SPARE_SECONDS)
    gated = rig.agent.is_gating(worker.name)
    rig.send_away([timing.launch])  # The end of its context would disturb the next.
    timings = Timings(report["shim_ns"], report["bare_ns"], bool(report["routes_differ"]))
    if timing.enforcement:
        as_meant = gated == (timing.enforcement == "gate")
        yield memory_verdicts.launch_cost(timing.subject, timings, as_meant)
    elif "total_mib" in report:
        yield memory_verdicts.pair_cost(timing.subject, timings, report["total_mib"] == CAP_MIB)
    else:
        yield memory_verdicts.start_cost(timing.subject, timings)
