"""The tenants of one experiment on one path, from their start to their end."""

import json
import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuwarden.bench.experiment.plan import Job, Timing
from gpuwarden.bench.experiment.spec import Tenant
from gpuwarden.bench.harness.card import SLOWDOWNS
from gpuwarden.bench.harness.processes import BenchError, end, seconds_left, sleep_until, wait_until
from gpuwarden.bench.harness.workers import Worker, dismiss
from gpuwarden.bench.loads import LOADS, PROGRAM
from gpuwarden.bench.results.records import Answer, Run, Trace, kind_of_failure
from gpuwarden.bench.results.series import Window, values_in, work_rate
from gpuwarden.bench.running.paths import Note, Unmanaged
from gpuwarden.host.procfs import Process

# Imports can take long from a cold disk, and the more so side by side.
START_SECONDS = 300
RESET_SECONDS = 5


class Deployment:
    def __init__(self, job: Job, path: Unmanaged, serial: int, timeout: float) -> None:
        self.job, self.path = job, path
        self.given: dict[str, str] = {}
        self.facts: dict[str, dict[str, Any]] = {}
        self.software: dict[str, str] = {}
        self.failure: str | None = None
        self._serial, self._timeout = serial, timeout
        self._members: list[tuple[Tenant, Worker]] = []
        self._processes: dict[int, Process] = {}

    @property
    def workers(self) -> list[Worker]:
        return [worker for _, worker in self._members]

    def start(self, loads: Mapping[str, str] = LOADS) -> None:
        """The tenants import what they need and then sleep, without touching the GPU."""
        job, site = self.job, self.path.site
        self.path.open()
        for tenant in job.tenants:
            name = f"{self._serial:02}-{job.experiment.name}-{job.path}-{tenant.name}"
            launch = self.path.launch(job.experiment, tenant, name)
            self.given[tenant.name] = launch.said
            settings = json.dumps(
                {**tenant.parameters(), "load": tenant.load, "simulated": site.simulated}
            )
            command = [*launch.prefix, *PROGRAM, loads[tenant.load], settings]
            environment = {**site.environment, **launch.variables}
            worker = Worker(name, command, environment, site.scratch, self._timeout)
            self._members.append((tenant, worker))

    def wait_until_started(self) -> None:
        for worker in self.workers:
            self.software |= worker.expect("started", START_SECONDS)["software"]

    def deploy(self) -> None:
        # One at a time: HAMi-core takes whichever pid is new on the card for its own.
        for tenant, worker in self._members:
            self.facts[tenant.name] = worker.ask("prepare", "ready")["facts"]

    def measure(self, run: Run, timing: Timing, enter: Callable[[str], None]) -> list[Note]:
        """Fill in the run, and return what was odd about it."""
        rest, warm_up, sample = timing
        enter("reset")
        time.sleep(rest)
        enter("warm up")
        for tenant, worker in self._members:
            if tenant.serves:
                seed = self.job.seed(tenant, run.repeat)
                worker.call("schedule", seed, [warm_up, sample], self.job.rate(tenant))
        # Commands take longest to start. Servers go last, so that no request finds the card idle.
        starts = {t.name: set_going(t, w) for t, w in sorted(self._members, key=starting_order)}
        began = max(starts.values())
        window = Window(began + warm_up, began + warm_up + sample)
        sleep_until(window.start)
        enter("sample")
        sleep_until(window.end)
        for tenant, worker in self._members:
            if tenant.serves:
                worker.expect("served")
            elif tenant.progress:
                worker.rate(window)  # Waits for the step that closes the window.
        on_card = set(self.path.card.held_mib())
        self._note_processes()
        notes = self.path.inspect(self._members)
        self._halt()
        run.warm_up, run.end, run.gauges = warm_up, warm_up + sample, self.path.card.gauges(began)
        for tenant, worker in self._members:
            # A server's clock is that of its arrivals, so that each path samples the same ones.
            origin = starts[tenant.name] if tenant.serves else began
            run.traces[tenant.name] = trace_of(worker, origin)
        return notes + self._strangers(on_card) + oddities(run)

    def tear_down(self, logs: Path) -> None:
        self._note_processes()
        workers, self._members = self.workers, []
        dismiss(workers)
        end(list(self._processes.values()), grace=0)
        for worker in workers:
            with suppress(OSError):
                if worker.log.stat().st_size:
                    shutil.copy(worker.log, logs)

    def reset(self) -> bool:
        """Wait until the card has let go of the tenants."""
        return wait_until(
            lambda: not self.path.card.held_mib().keys() & self._processes.keys(),
            RESET_SECONDS,
            0.02,
        )

    def _halt(self) -> None:
        deadline = time.monotonic() + self._timeout
        for worker in self.workers:
            worker.reports.pop("halted", None)
            worker.send("halt")
        for worker in self.workers:
            worker.expect("halted", seconds_left(deadline))

    def _note_processes(self) -> None:
        for worker in self.workers:
            self._processes |= {each.pid: each for each in worker.family()}

    def _strangers(self, on_card: set[int]) -> list[Note]:
        ours = self._processes.keys() | self.path.helpers()
        # If none of ours is listed, NVML speaks of another pid namespace.
        if on_card & ours and (strangers := sorted(on_card - ours)):
            return [("interference", f"other processes held the GPU: {strangers}")]
        return []


def new_run(job: Job, repeat: int) -> Run:
    tenants = [tenant.name for tenant in job.tenants]
    return Run(experiment=job.experiment.name, path=job.path, repeat=repeat, tenants=tenants)


def starting_order(member: tuple[Tenant, Worker]) -> tuple[bool, bool]:
    return member[0].load != "command", member[0].serves


def set_going(tenant: Tenant, worker: Worker) -> float:
    try:
        return worker.go()
    except BenchError as error:
        if tenant.command and kind_of_failure(str(error)) == "timeout":
            advice = 'have it print lines such as {"work": 1}, or set progress = false'
            raise BenchError(f"{str(error).rstrip(': ')}; {advice}") from None
        raise


def trace_of(worker: Worker, origin: float) -> Trace:
    def since(moment: float) -> float:
        return round(moment - origin, 6)

    halted, served = worker.reports["halted"], worker.reports.get("served", {"answers": []})
    return Trace(
        unit=halted["unit"],
        stamps=[(since(at), work) for at, work in worker.stamps],
        answers=[Answer(arrived=arrived, tokens=tokens) for arrived, tokens in served["answers"]],
        operations=[(since(at), seconds) for at, seconds in halted["operations"]],
    )


def oddities(run: Run) -> list[Note]:
    notes: list[Note] = []
    reasons = values_in(run.gauges["clock_reasons"], run.window)
    for bits, cause in SLOWDOWNS.items():
        if any(int(reason) & bits for reason in reasons):
            notes.append(("clocks", f"the clocks were lowered by {cause}"))
    for name, trace in run.traces.items():
        if lost := sum(not answer.tokens for answer in trace.answers):
            notes.append(("timeout", f"{name} fell behind and left {lost} requests unanswered"))
        if trace.stamps and not trace.answers and not work_rate(trace.stamps, run.window):
            notes.append(("failure", f"the total work of {name} did not grow in the sample"))
    return notes
