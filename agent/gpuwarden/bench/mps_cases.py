"""Shares, priority and stream priority under MPS. Rates and latencies alone are those without."""

from collections.abc import Iterator
from statistics import fmean

from gpuwarden.bench import latency_cases, sharing_verdicts
from gpuwarden.bench.mps import require_mps
from gpuwarden.bench.processes import BenchError, sleep_until
from gpuwarden.bench.rig import Rig, Role
from gpuwarden.bench.share_cases import SETTLE_SECONDS
from gpuwarden.bench.verdicts import Row
from gpuwarden.bench.workers import Worker, dismiss

SHARE = 30
# The unmanaged pair has no shim, so that it shows what MPS does by itself.
PLAIN = Role("serve", "mps-plain"), Role("train", "mps-plain")
TENANTS = Role("serve", "mps-gate"), Role("train", "mps-gate")
CLIENTS = (*PLAIN, *TENANTS)


def ensure_started(rig: Rig) -> None:
    require_mps()
    if not rig.mps.was_started:
        rig.until_case_ends.callback(close, rig)
        rig.mps.start()
        rig.start(CLIENTS)
        rig.mps.watch_server()
    if rig.mps.server is None:
        raise BenchError("MPS did not start")


def close(rig: Rig) -> None:
    try:
        dismiss(started_clients(rig))
    finally:
        rig.mps.close()


def started_clients(rig: Rig) -> list[Worker]:
    return [rig.workers[role.name] for role in CLIENTS if role.name in rig.workers]


def gated(rig: Rig) -> Iterator[Row]:
    ensure_started(rig)
    alone, worker = rig.rate_alone("train"), rig.worker(Role("train", "mps-gate"))
    rig.limit(worker, SHARE)
    start, reports = worker.go() + SETTLE_SECONDS, []
    for second in range(1, int(rig.options.seconds) + 1):
        sleep_until(start + second)
        reports.append(rig.agent.reported_usage(worker.name))
    window = rig.observe("mps: gate", start, rig.options.seconds)
    known = [report for report in reports if report is not None]
    reported = fmean(known) if len(known) == len(reports) else None
    usage = rig.usage(worker, alone, window)
    yield sharing_verdicts.gated_under_mps(SHARE, usage, reported, rig.agent.is_gating(worker.name))


def unmanaged(rig: Rig, top: bool) -> Iterator[Row]:
    ensure_started(rig)
    server, trainer = map(rig.worker, PLAIN)
    yield latency_cases.unmanaged_pair(rig, "mps", server, trainer, top)


def managed(rig: Rig) -> Iterator[Row]:
    ensure_started(rig)
    server, trainer = map(rig.worker, TENANTS)
    yield latency_cases.managed_pair(rig, "mps", server, trainer, new_stream=True)


def server_unharmed(rig: Rig) -> Iterator[Row]:
    ensure_started(rig)
    server = rig.mps.server
    assert server is not None
    signalled = rig.mps.server_was_stopped or rig.agent.has_signalled_pid(server.pid)
    workers = [each.process.pid for each in started_clients(rig) if not each.has_exited()]
    yield sharing_verdicts.mps_server(server.is_alive(), signalled, workers, rig.mps.clients())
