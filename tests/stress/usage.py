"""How right and how quick usage reports are: `make usage`, with ARGS=year or loads for one half."""

import random
import sys
import tempfile
import time
from pathlib import Path

from gpuwarden.node.usage.amounts import CARDS, DAY, HOUR, Account, Amounts, hour_of
from gpuwarden.node.usage.report import Request, make_report
from gpuwarden.node.usage.store import Store
from gpuwarden.node.usage.views import ROWS
from gpuwarden.sim import SimulatedGpu
from rig import Rig
from usage.loads import across_restarts, await_work
from workers import Load, Workers

USERS, DAYS, JOBS_A_DAY = 100, 365, 10
CARD_INDEXES = {f"GPU-{index:036}": index for index in range(8)}
MOST_SECONDS, MOST_ERROR, STRETCH = 1.0, 2.0, 15


def fill(path: Path, now: float) -> None:
    """Every job has a name of its own, as under Slurm, and half are labelled containers."""
    store, chance, cards, job = Store(path), random.Random(1), list(CARD_INDEXES), 0
    for day in range(DAYS, 0, -1):
        hours = [hour_of(now - day * DAY + n * HOUR) for n in range(24)]
        entries = {
            (hour, Account(CARDS, gpu=card)): Amounts(present=HOUR, energy=1e5)
            for hour in hours
            for card in cards
        }
        for user in [*range(USERS)] * JOBS_A_DAY:
            job += 1
            labels = ("team", f"team-{user % 12}"), ("project", f"project-{chance.randrange(300)}")
            who = f"uid:{1000 + user}", f"user{user}"
            account = Account(*who, chance.choice(cards), f"slurm-{job}", labels * (job % 2))
            s = chance.uniform(10, HOUR)
            amounts = Amounts(s / 3, s / 2, s * 9, s, s / 5, 1, s * 200, s)
            entries[chance.choice(hours), account] = amounts
        store.add(entries, "{}")
        if day % 30 == 1:
            began = time.monotonic()
            store.tidy(now - day * DAY)
    print(
        f"{job} jobs; the last tidying, of 30 days at once, took {time.monotonic() - began:.1f} s"
    )
    began = time.monotonic()
    store.tidy(now)
    print(f"the next took {time.monotonic() - began:.1f} s")
    store.close()


def year() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        path, now, slowest = Path(folder, "usage.sqlite"), time.time(), 0.0
        fill(path, now)
        print(f"the file has {path.stat().st_size / (1 << 20):.0f} MiB")
        for by in ("user", "tenant", "gpu", "label:team", "label:project"):
            began, cpu = time.monotonic(), time.process_time()
            request = Request(by, now - DAYS * DAY, None, now, ROWS, None, CARD_INDEXES)
            report = make_report(path, request)
            report.model_dump_json()
            took, cpu = time.monotonic() - began, time.process_time() - cpu
            print(f"by {by}: {len(report.rows)} rows in {took:.2f} s ({cpu:.2f} s of CPU)")
            slowest = max(slowest, took)
        return slowest < MOST_SECONDS


def loads() -> bool:
    with Rig() as rig:
        gpus = [SimulatedGpu() for _ in range(3)]
        rig.start_agent(gpus=gpus)
        workers = Workers(rig)
        kinds = {
            "alone": (0, [], Load(rest_us=10_000)),
            "share-30": (1, ["--cores", "30"], Load(depth=4)),
            "share-50": (1, ["--cores", "50"], Load(depth=4)),
            "paused": (2, ["--cores", "30", "--no-shim"], Load(rest_us=10_000)),
            "beside-paused": (2, ["--cores", "40"], Load(depth=4)),
        }
        running = {
            name: workers.under_run(["--name", name, *flags], gpu, load)
            for name, (gpu, flags, load) in kinds.items()
        }
        await_work(rig, running)
        results = across_restarts(rig, running, STRETCH, gpus=gpus)
    for name, (error, unknown) in results.items():
        print(f"{name}: {error:+.2f} % from its own count, with {unknown:.1f} s unknown")
    return all(abs(error) < MOST_ERROR for error, _ in results.values())


if __name__ == "__main__":
    halves = [each for each in (year, loads) if sys.argv[1:] in ([], [each.__name__])]
    sys.exit(not all([each() for each in halves] or [False]))
