"""What the agent costs with 8 simulated GPUs and 16, 160 or more tenants: `make scale`."""

import argparse
import http.client
import json
import math
import os
import random
import socket
import statistics
import sys
import time
from collections import defaultdict
from contextlib import closing

from cores import stolen_seconds
from gpuwarden.sim import SimulatedGpu
from logs import expect_no_crash
from rig import Rig
from sim.harness import sleep_until
from stress.footprint import cpu_seconds, status
from waiting import eventually
from workers import Load, Worker, Workers

GPUS, FEW, MANY = 8, 16, 160
MOST_CPU_PERCENT, MOST_MIB, MOST_P99_MS = 15, 150, 20
PAUSED_ONE_IN = 4
SETTLE_SECONDS = 5
ASLEEP = Load(kernel_us=100, rest_us=2**31 - 1)  # a kernel every 36 minutes
BATCH, MOST_ADDED_LOAD = 32, 6
# Requests a second. The target covers all but /metrics, which is only reported.
RATES = {"list": 2, "tenant": 10, "gpus": 2, "change": 2, "metrics": 0.5}
GROWING = {
    "quiet": "CPU",
    "driven": "CPU with requests",
    "scheduler": "the scheduler's CPU",
    "mib": "memory",
}


def call(rig: Rig, method: str, path: str, body: dict | None = None) -> None:
    """On a new connection, as the commands do. The answer is read but not parsed."""
    with closing(http.client.HTTPConnection("localhost")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(str(rig.paths.api_socket))
        connection.request(method, path, body and json.dumps(body))
        response = connection.getresponse()
        text = response.read()
        assert response.status == 200, text


def start_agent(rig: Rig, most: int) -> None:
    """Beyond 160 tenants, the cards' memory and max_cores grow to match."""
    times = math.ceil(most / MANY)
    gpu = SimulatedGpu(memory_mib=SimulatedGpu.memory_mib * times)
    rule = f'[[tenant]]\ncgroup = "{rig.cgroup()}/t*"\ncores = 4\nmemory = "2Gi"\n'
    config = f"[gpus]\nmax_cores = {100 * times}\n{rule}"
    rig.start_agent(config=config, gpus=[gpu] * GPUS, afresh=True)


def start_tenant(rig: Rig, starter: Workers, n: int, load: Load) -> Worker:
    shim = (n + n // GPUS) % PAUSED_ONE_IN != 0
    return starter.in_cgroup(rig.cgroup(f"t{n}"), n % GPUS, load, shim=shim)


def populate(rig: Rig, count: int) -> list[Worker]:
    """Each wants more than its share of 4, so all are throttled. Each has a stored override.

    Beyond 160, shares are scaled down. None then starts with an override, since storing so many
    one by one would take minutes.
    """
    start_agent(rig, count)
    starter = Workers(rig)
    workers = [start_tenant(rig, starter, n, Load()) for n in range(count)]
    eventually(lambda: sum(bool(t["gpus"]) for t in rig.tenants()) == count, 60)
    for n in range(count if count <= MANY else 0):
        rig.set(f"t{n}", memory="3Gi")
    time.sleep(SETTLE_SECONDS)
    return workers


def add_sleepers(rig: Rig, starter: Workers, numbers: range, most_load: float) -> list[Worker]:
    """A batch at a time, and only while the machine keeps up."""
    sleepers = []
    for first in range(0, len(numbers), BATCH):
        eventually(
            lambda: os.getloadavg()[0] < most_load,
            60,
            explain=lambda: "the machine is overloaded",
        )
        batch = [start_tenant(rig, starter, n, ASLEEP) for n in numbers[first : first + BATCH]]
        eventually(lambda batch=batch: all(each.report().launches for each in batch), 60)
        sleepers += batch
    eventually(lambda: sum(bool(t["gpus"]) for t in rig.tenants()) == numbers.stop, 60)
    time.sleep(SETTLE_SECONDS)
    return sleepers


def drive(rig: Rig, count: int, seconds: float, rng: random.Random) -> dict[str, list[float]]:
    """Arrivals are random, so that they meet the agent's ticks at every phase.

    An agent that cannot keep up gets twice the time, and the rest are not sent.
    """
    due = [
        (rng.uniform(0, seconds), route)
        for route, rate in RATES.items()
        for _ in range(math.ceil(rate * seconds))
    ]
    began, took = time.monotonic(), defaultdict(list)
    for offset, route in sorted(due):
        if time.monotonic() > began + 2 * seconds:
            break
        tenant = f"/v1/tenants/t{rng.randrange(count)}"
        request = {
            "list": ("GET", "/v1/tenants"),
            "tenant": ("GET", tenant),
            "gpus": ("GET", "/v1/gpus"),
            "change": ("PATCH", f"{tenant}/limits", {"cores": rng.choice((3, 4))}),
            "metrics": ("GET", "/metrics"),
        }[route]
        sleep_until(began + offset)
        sent = time.perf_counter()
        call(rig, *request)
        took[route].append(1000 * (time.perf_counter() - sent))
    return took


def cpu_percent(pids: list[int], during) -> tuple[list[float], object]:
    began, before = time.monotonic(), [cpu_seconds(pid) for pid in pids]
    result = during()
    took = time.monotonic() - began
    return [100 * (cpu_seconds(p) - b) / took for p, b in zip(pids, before, strict=True)], result


def set_aside(rig: Rig) -> int:
    """Readings that the agent could not use in full, as when it falls behind."""
    return sum(sum(gpu["anomalies"].values()) for gpu in rig.gpus())


def measure_working(count: int, seconds: float, repeats: int) -> dict:
    with closing(Rig()) as rig:
        return measure(rig, populate(rig, count), [], seconds, repeats)


def measure_asleep(counts: list[int], seconds: float, repeats: int) -> None:
    """One agent, which gains tenants. A few work, or the cards would give no samples."""
    most_load = os.getloadavg()[0] + MOST_ADDED_LOAD
    with closing(Rig()) as rig:
        start_agent(rig, max(counts))
        starter, sleepers = Workers(rig), []
        workers = [start_tenant(rig, starter, n, Load()) for n in range(FEW)]
        for count in sorted(counts):
            sleepers += add_sleepers(rig, starter, range(FEW + len(sleepers), count), most_load)
            measure(rig, workers, sleepers, seconds, repeats)


def measure(
    rig: Rig, workers: list[Worker], sleepers: list[Worker], seconds: float, repeats: int
) -> dict:
    count = len(workers) + len(sleepers)
    rng, pids = random.Random(count), [rig.agent.pid, rig.pacer_pid(), rig.scheduler_pid()]
    quiet, driven, took, most_still = [], [], defaultdict(list), 0
    began, stolen, unused = time.monotonic(), stolen_seconds(), set_aside(rig)
    for _ in range(repeats):
        before = [worker.report().launches for worker in workers]
        quiet.append(cpu_percent(pids, lambda: time.sleep(seconds / 2))[0])
        percents, times = cpu_percent(pids, lambda: drive(rig, count, seconds, rng))
        driven.append(percents)
        for route, values in times.items():
            took[route] += values
        # An agent that has stopped doing its job would be cheap.
        still = sum(w.report().launches == b for w, b in zip(workers, before, strict=True))
        assert not still or count > MANY, f"{still} tenants did no work"
        most_still = max(most_still, still)
    stolen = 100 * (stolen_seconds() - stolen) / (time.monotonic() - began)
    load, unused = os.getloadavg()[0], set_aside(rig) - unused
    modes = [tenant["gpus"][0]["enforcement"] for tenant in rig.tenants()]
    expect_no_crash(rig.log())
    assert "none" not in modes or count > MANY, rig.log()
    mib = sum(status(pid, "VmHWM") for pid in pids) / 1024
    print(f"{count} tenants, {modes.count('gate')} on the gate and {modes.count('pause')} paused")
    if sleepers:
        print(f"  {len(sleepers)} of them ASLEEP: they hold memory, and do no work")
    if "none" in modes:
        print(f"  {modes.count('none')} tenants were NOT HELD to their shares")
    due = repeats * sum(math.ceil(rate * seconds) for rate in RATES.values())
    if (sent := sum(map(len, took.values()))) < due:
        print(f"  the agent FELL BEHIND, and got only {sent} of {due} requests")
    if unused:
        print(f"  {unused} readings were set aside, so the agent did less than its whole job")
    for problem in rig.problems():
        print(f"  it says: {problem}")
    for label, rounds in (("no requests", quiet), ("with requests", driven)):
        totals = sorted(map(without_scheduler, rounds))
        _, pacer, scheduler = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"  CPU, {label}: {statistics.median(totals):.1f} % of a core "
            f"({totals[0]:.1f} to {totals[-1]:.1f}), "
            f"of which the pacer {pacer:.1f}; the scheduler {scheduler:.1f} more, "
            f"and {statistics.median(map(sum, rounds)):.1f} in all"
        )
    print(f"  load average {load:.1f}; stolen by the hypervisor: {stolen:.1f} % of each core")
    if most_still:
        print(f"  up to {most_still} tenants finished no kernel in a whole repeat")
    print(f"  peak memory: {mib:.0f} MiB")
    for route, rate in RATES.items():
        values = took[route]
        print(
            f"  {route:8} {rate:4}/s  p50 {percentile(values, 50):5.1f} ms  "
            f"p99 {percentile(values, 99):5.1f} ms  of {len(values)}"
        )
    return {
        "quiet": statistics.median(map(without_scheduler, quiet)),
        "driven": statistics.median(map(without_scheduler, driven)),
        "scheduler": statistics.median(scheduler for *_, scheduler in driven),
        "mib": mib,
        "p99": {route: percentile(took[route], 99) for route in RATES if route != "metrics"},
    }


def without_scheduler(percents: list[float]) -> float:
    agent, pacer, _ = percents
    return agent + pacer


def percentile(values: list[float], percent: int) -> float:
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1] if values else math.inf


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="of requests, in each repeat")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--also", type=int, nargs="+", default=[], metavar="TENANTS", help="sizes with no target"
    )
    parser.add_argument(
        "--asleep",
        type=int,
        nargs="+",
        metavar="TENANTS",
        help=f"run only these sizes, which have no target, with all but {FEW} tenants asleep",
    )
    options = parser.parse_args()
    print(
        f"Simulated: {GPUS} GPUs. CPU is the agent's and the pacer's, with the scheduler's apart."
    )
    print("Memory is that of all three.")
    print(f"{os.cpu_count()} cores, with a load average of {os.getloadavg()[0]:.1f} beforehand")
    if options.asleep:
        measure_asleep(options.asleep, options.seconds, options.repeats)
        return 0
    few, many = (measure_working(n, options.seconds, options.repeats) for n in (FEW, MANY))
    for count in options.also:
        measure_working(count, options.seconds, options.repeats)
    targets = [
        ("CPU with no requests, %", many["quiet"], MOST_CPU_PERCENT),
        ("CPU with requests, %", many["driven"], MOST_CPU_PERCENT),
        ("memory, MiB", many["mib"], MOST_MIB),
        *((f"p99 of {route}, ms", p99, MOST_P99_MS) for route, p99 in many["p99"].items()),
        *(
            (f"{label}, times that of {FEW} tenants", many[key] / few[key], MANY / FEW)
            for key, label in GROWING.items()
        ),
    ]
    for name, value, most in targets:
        print(f"{'met   ' if value <= most else 'MISSED'} {name}: {value:.1f}, at most {most:g}")
    return any(value > most for _, value, most in targets)


if __name__ == "__main__":
    sys.exit(main())
