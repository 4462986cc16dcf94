"""Cases that ask how quickly a serving tenant answers: under a cap, and beside a trainer."""

import time
from collections.abc import Iterator
from dataclasses import replace

from gpuwarden.bench import latency_verdicts
from gpuwarden.bench.latency_verdicts import Served
from gpuwarden.bench.processes import wait_until
from gpuwarden.bench.rig import Rig, Role
from gpuwarden.bench.series import Window
from gpuwarden.bench.verdicts import Row
from gpuwarden.bench.workers import Worker

CAP = 50
# The same in every run, so that every window begins with the same request.
LEAD_SECONDS = 1
# About 450 requests, for a p99 that has a target. Rows without one make do with fewer.
JUDGED_SECONDS = 12
UNJUDGED_SECONDS = 4
BACKLOG_SECONDS = 3
# For a new class to reach the shims.
CLASS_SECONDS = 0.5


def judged_seconds(rig: Rig) -> float:
    return max(rig.options.seconds, JUDGED_SECONDS)


def answer_requests(rig: Rig, label: str, server: Worker, seconds: float) -> tuple[Served, Window]:
    window = rig.observe(label, server.go() + LEAD_SECONDS, seconds)

    def has_answered_all() -> bool:
        server.read()
        return bool(server.latencies) and server.latencies[-1].arrived >= window.end

    kept_up = wait_until(has_answered_all, BACKLOG_SECONDS, interval=0.02)
    server.rate(window)  # Fails if it died or hung.
    requests = [each for each in server.latencies if window.start <= each.arrived < window.end]
    return Served(requests, kept_up), window


def baseline(rig: Rig) -> Served:
    """Measured on first use, so ask before anything else is running."""
    if rig.served_alone is None:
        plain = rig.worker(Role("serve", "plain"))
        rig.served_alone, _ = answer_requests(rig, "serve alone", plain, judged_seconds(rig))
        plain.halt()
    return rig.served_alone


def alone(rig: Rig, case: str) -> Iterator[Row]:
    yield latency_verdicts.alone(case, baseline(rig))


def capped(rig: Rig) -> Iterator[Row]:
    base, tenant = baseline(rig), rig.worker(Role("serve", "gate"))
    rig.limit(tenant, CAP)
    served, _ = answer_requests(rig, f"serve at {CAP}", tenant, judged_seconds(rig))
    yield latency_verdicts.capped(CAP, served, base, rig.agent.is_gating(tenant.name))


def beside(
    rig: Rig, label: str, server: Worker, trainer: Worker, seconds: float
) -> tuple[Served, float]:
    """What the server answered, and the trainer's work meanwhile."""
    rate_alone = rig.rate_alone("train")
    trainer.go()
    served, window = answer_requests(rig, label, server, seconds)
    return served, 100 * trainer.rate(window) / rate_alone


def unmanaged_pair(rig: Rig, case: str, server: Worker, trainer: Worker, top: bool) -> Row:
    base = baseline(rig)
    subject = f"serve {'on a top-priority stream ' if top else ''}beside train, unmanaged"
    figures = {"stream's priority": server.ask("stream top", "stream")["priority"]} if top else {}
    try:
        served, work = beside(rig, f"{case}: {subject}", server, trainer, UNJUDGED_SECONDS)
    finally:
        if top and not server.has_exited():
            server.halt()
            server.ask("stream original", "stream")
    row = latency_verdicts.compared(case, subject, served, base, work)
    return replace(row, figures={**row.figures, **figures})


def managed_pair(rig: Rig, case: str, server: Worker, trainer: Worker, new_stream: bool) -> Row:
    base = baseline(rig)
    rig.rate_alone("train")
    rig.set_terms(server, priority="high")
    rig.set_terms(trainer, priority="low")
    time.sleep(CLASS_SECONDS)
    if new_stream:  # The graph is captured again, as by a server that started in this class.
        server.ask("stream default", "stream")
    served, work = beside(rig, f"{case}: high beside low", server, trainer, judged_seconds(rig))
    return latency_verdicts.protected(case, served, base, work)


def unmanaged(rig: Rig, top: bool) -> Iterator[Row]:
    server, trainer = rig.worker(Role("serve", "plain")), rig.worker(Role("train", "plain"))
    yield unmanaged_pair(rig, "priority", server, trainer, top)


def managed(rig: Rig) -> Iterator[Row]:
    server, trainer = rig.worker(Role("serve", "gate")), rig.worker(Role("train", "gate"))
    yield managed_pair(rig, "priority", server, trainer, new_stream=False)
