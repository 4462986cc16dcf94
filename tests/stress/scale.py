"""What the agent costs with 8 simulated GPUs and 16 or 160 working tenants: `make scale`."""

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
from rig import Rig
from sim.harness import sleep_until
from stress.footprint import cpu_seconds, status
from waiting import eventually
from workers import Load, Workers

GPUS, FEW, MANY = 8, 16, 160
MOST_CPU_PERCENT, MOST_MIB, MOST_P99_MS = 15, 150, 20
PAUSED_ONE_IN = 4
SETTLE_SECONDS = 5
# Requests a second. The target covers all but /metrics, which is only reported.
RATES = {"list": 2, "tenant": 10, "gpus": 2, "change": 2, "metrics": 0.5}


def call(rig: Rig, method: str, path: str, body: dict | None = None) -> None:
    """On a new connection, as the commands do. The answer is read but not parsed."""
    with closing(http.client.HTTPConnection("localhost")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(str(rig.paths.api_socket))
        connection.request(method, path, body and json.dumps(body))
        response = connection.getresponse()
        text = response.read()
        assert response.status == 200, text


def populate(rig: Rig, count: int) -> list:
    """Each wants more than its share of 4, so all are throttled. Each has a stored override."""
    rule = f'[[tenant]]\ncgroup = "{rig.cgroup()}/t*"\ncores = 4\nmemory = "2Gi"\n'
    rig.start_agent(config=rule, gpus=[SimulatedGpu()] * GPUS, afresh=True)
    starter, workers = Workers(rig), []
    for n in range(count):
        shim = (n + n // GPUS) % PAUSED_ONE_IN != 0
        workers.append(starter.in_cgroup(rig.cgroup(f"t{n}"), n % GPUS, Load(), shim=shim))
    eventually(lambda: sum(bool(t["gpus"]) for t in rig.tenants()) == count, 60)
    for n in range(count):
        rig.set(f"t{n}", memory="3Gi")
    time.sleep(SETTLE_SECONDS)
    return workers


def drive(rig: Rig, count: int, seconds: float, rng: random.Random) -> dict[str, list[float]]:
    """Arrivals are random, so that they meet the agent's ticks at every phase."""
    due = [
        (rng.uniform(0, seconds), route)
        for route, rate in RATES.items()
        for _ in range(math.ceil(rate * seconds))
    ]
    began, took = time.monotonic(), defaultdict(list)
    for offset, route in sorted(due):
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


def measure(count: int, seconds: float, repeats: int) -> dict:
    rig, rng = Rig(), random.Random(count)
    try:
        workers = populate(rig, count)
        pids = [rig.agent.pid, rig.pacer_pid(), rig.scheduler_pid()]
        quiet, driven, took = [], [], defaultdict(list)
        began, stolen = time.monotonic(), stolen_seconds()
        for _ in range(repeats):
            before = [worker.report().launches for worker in workers]
            quiet.append(cpu_percent(pids, lambda: time.sleep(seconds / 2))[0])
            percents, times = cpu_percent(pids, lambda: drive(rig, count, seconds, rng))
            driven.append(percents)
            for route, values in times.items():
                took[route] += values
            # An agent that has stopped doing its job would be cheap.
            assert all(w.report().launches > b for w, b in zip(workers, before, strict=True))
        stolen = 100 * (stolen_seconds() - stolen) / (time.monotonic() - began)
        modes = [tenant["gpus"][0]["enforcement"] for tenant in rig.tenants()]
        assert "none" not in modes and "Traceback" not in rig.log(), rig.log()
        mib = sum(status(pid, "VmHWM") for pid in pids) / 1024
    finally:
        rig.close()
    print(f"{count} tenants, {modes.count('gate')} on the gate and {modes.count('pause')} paused")
    for label, rounds in (("no requests", quiet), ("with requests", driven)):
        totals = sorted(map(sum, rounds))
        _, pacer, scheduler = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"  CPU, {label}: {statistics.median(totals):.1f} % of a core "
            f"({totals[0]:.1f} to {totals[-1]:.1f}), "
            f"of which the pacer {pacer:.1f} and the scheduler {scheduler:.1f}"
        )
    print(f"  stolen by the hypervisor: {stolen:.1f} % of each core")
    print(f"  peak memory: {mib:.0f} MiB")
    for route, rate in RATES.items():
        values = took[route]
        print(
            f"  {route:8} {rate:4}/s  p50 {percentile(values, 50):5.1f} ms  "
            f"p99 {percentile(values, 99):5.1f} ms  of {len(values)}"
        )
    return {
        "quiet": statistics.median(map(sum, quiet)),
        "driven": statistics.median(map(sum, driven)),
        "mib": mib,
        "p99": {route: percentile(took[route], 99) for route in RATES if route != "metrics"},
    }


def percentile(values: list[float], percent: int) -> float:
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="of requests, in each repeat")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print(f"Simulated: {GPUS} GPUs. Figures are for the agent, pacer and scheduler together.")
    print(f"{os.cpu_count()} cores, with a load average of {os.getloadavg()[0]:.1f} beforehand")
    few, many = (measure(count, options.seconds, options.repeats) for count in (FEW, MANY))
    targets = [
        ("CPU with no requests, %", many["quiet"], MOST_CPU_PERCENT),
        ("CPU with requests, %", many["driven"], MOST_CPU_PERCENT),
        ("memory, MiB", many["mib"], MOST_MIB),
        *((f"p99 of {route}, ms", p99, MOST_P99_MS) for route, p99 in many["p99"].items()),
        *(
            (f"{label}, times that of {FEW} tenants", many[key] / few[key], MANY / FEW)
            for key, label in (("quiet", "CPU"), ("driven", "CPU with requests"), ("mib", "memory"))
        ),
    ]
    for name, value, most in targets:
        print(f"{'met   ' if value <= most else 'MISSED'} {name}: {value:.1f}, at most {most:g}")
    return any(value > most for _, value, most in targets)


if __name__ == "__main__":
    sys.exit(main())
