"""Cases that ask whether a tenant gets its share: no more, and no less."""

import time
from collections.abc import Iterator
from statistics import fmean

from gpuwarden.bench import series, verdicts
from gpuwarden.bench.processes import BenchError
from gpuwarden.bench.rig import FIRST_SHARE, Rig, Role
from gpuwarden.bench.series import Utilisation
from gpuwarden.bench.verdicts import Row, Usage
from gpuwarden.bench.workers import Worker

SETTLE_SECONDS = 2
# The percent of the GPU that the tiny load needs, once host work is added between its launches.
TINY_NEED = 22
PAIR = {"train": 30, "deep": 60}
# HAMi-core takes about 18 s to bring the deep load down to its share.
PEER_SETTLE_SECONDS = 20


def gate(rig: Rig, load: str) -> Iterator[Row]:
    alone = rig.rate_alone(load)
    worker = rig.worker(Role(load, "gate"))
    for share in rig.options.shares:
        rig.limit(worker, share)
        changed = time.monotonic() if worker.running else worker.go()
        label = f"gate {load} at {share}"
        window = rig.observe(label, changed + SETTLE_SECONDS, rig.options.seconds)
        yield verdicts.gate(load, share, rig.usage(worker, alone, window))


def settle(rig: Rig, load: str) -> Iterator[Row]:
    """Must be the tenant's first case: its limit has to be the one that it was started with."""
    alone = rig.rate_alone(load)
    worker = rig.worker(Role(load, "gate"))
    time.sleep(1)  # Start from an idle device.
    subject = f"{load} starts at {FIRST_SHARE}"
    window = rig.observe(subject, worker.go() + 1, 1)
    yield verdicts.settle(subject, FIRST_SHARE, rig.usage(worker, alone, window))

    subject = f"{load} from {FIRST_SHARE} to 60"
    asked = time.monotonic()
    rig.limit(worker, 60)
    window = rig.observe(subject, asked + 1, 1)
    yield verdicts.settle(subject, 60, rig.usage(worker, alone, window))


def pause(rig: Rig, load: str) -> Iterator[Row]:
    alone = rig.rate_alone(load)
    worker = rig.run_at(Role(load, "pause"), 30)
    window = rig.observe(f"pause {load}", time.monotonic() + 8, 20)
    yield verdicts.pause(load, 30, rig.usage(worker, alone, window))


def pair(rig: Rig) -> Iterator[Row]:
    alone = {load: rig.rate_alone(load) for load in PAIR}
    workers = {load: rig.run_at(Role(load, "gate"), share) for load, share in PAIR.items()}
    window = rig.observe("pair", time.monotonic() + SETTLE_SECONDS, rig.options.seconds)
    for load, share in PAIR.items():
        others = ", ".join(f"{other} at {PAIR[other]}" for other in PAIR if other != load)
        usage = rig.usage(workers[load], alone[load], window)
        yield verdicts.pair(f"{load} at {share} beside {others}", share, usage)


def tiny(rig: Rig) -> Iterator[Row]:
    """What a launch-bound load needs depends on the host, so it is measured, and then set."""
    plain, tenant = rig.worker(Role("tiny", "plain")), rig.worker(Role("tiny", "gate"))
    window = rig.observe("tiny alone", plain.go() + 0.7, 1.6)
    steps_a_second, need = plain.rate(window), rig.device.utilisation(window)[0].mean
    plain.halt()
    if not need:
        raise BenchError("NVML gave no utilisation for the tiny load")
    padding = max(need / TINY_NEED - 1, 0) / steps_a_second
    for subject, share, seconds in (("tiny", 30, padding), ("unpadded tiny", 60, 0.0)):
        for worker in (plain, tenant):
            worker.send(f"pad {seconds}")
        rig.limit(tenant, share)
        tenant.go()
        time.sleep(4)
        tenant.halt()
        yield verdicts.tiny(subject, share, *alternate(rig, plain, tenant, rounds=4, seconds=1.2))


def unlimited(rig: Rig) -> Iterator[Row]:
    plain, tenant = rig.worker(Role("train", "plain")), rig.worker(Role("train", "unlimited"))
    usage, figures = alternate(rig, plain, tenant, rounds=3, seconds=2)
    yield verdicts.unlimited(
        usage,
        figures,
        losses=tenant.reports["ready"]["losses"],
        losses_alone=plain.reports["ready"]["losses"],
        preloaded=tenant.reports["started"]["preload"] != plain.reports["started"]["preload"],
    )


def alternate(
    rig: Rig, plain: Worker, tenant: Worker, rounds: int, seconds: float
) -> tuple[Usage, dict[str, float]]:
    """Compare two workers in short turns, so that drift in the machine falls on both alike."""
    rates: dict[Worker, list[float]] = {plain: [], tenant: []}
    windows = []
    for _ in range(rounds):
        for worker in (tenant, plain):
            window = rig.observe(worker.name, worker.go() + 0.4, seconds)
            rates[worker].append(worker.rate(window))
            worker.halt()
            if worker is tenant:
                windows.append(window)
    sampled, polled = zip(*map(rig.device.utilisation, windows), strict=True)
    work = 100 * fmean(rates[tenant]) / fmean(rates[plain])
    figures = {
        "spread alone, %": series.spread(rates[plain]),
        "spread as tenant, %": series.spread(rates[tenant]),
    }
    return Usage(work, mean_of(sampled), mean_of(polled)), figures


def mean_of(windows: tuple[Utilisation, ...]) -> Utilisation:
    means = [window.mean for window in windows if window.mean is not None]
    return Utilisation(fmean(means) if means else None, deviation=None)


def peer(rig: Rig, load: str) -> Iterator[Row]:
    # Started only now: an idle peer may poll the driver, and so disturb the other cases.
    if Role(load, "peer").name not in rig.workers:
        rig.start(Role(each, "peer") for each in rig.options.loads)
    alone = rig.rate_alone(load)
    worker = rig.worker(Role(load, "peer"))
    window = rig.observe(f"peer {load}", worker.go() + PEER_SETTLE_SECONDS, rig.options.seconds)
    yield Row("peer", f"{load} at {FIRST_SHARE}", rig.usage(worker, alone, window))
