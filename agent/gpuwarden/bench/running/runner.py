"""Takes each deployment through the six phases. A failure costs only the runs that it touches."""

import os
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from gpuwarden.bench.experiment.plan import AGENT_PATHS, Job, plan
from gpuwarden.bench.experiment.spec import Peer
from gpuwarden.bench.harness.agent import Agent
from gpuwarden.bench.harness.processes import UnavailableError
from gpuwarden.bench.harness.site import Site
from gpuwarden.bench.report.folder import Results
from gpuwarden.bench.results.records import Anomaly, Run, kind_of_failure
from gpuwarden.bench.running.deployment import Deployment, new_run
from gpuwarden.bench.running.interrupts import Interrupts
from gpuwarden.bench.running.paths import GateUnderMps, Mig, Note, UnderMps, Unmanaged, Warden
from gpuwarden.bench.running.peers import UnderPeer
from gpuwarden.bench.running.progress import Progress
from gpuwarden.errors import UserError

# Each sleeping PyTorch process holds about half a gigabyte.
MOST_WAITING = 16


def describe(error: Exception) -> str:
    return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"


def make_path(name: str, site: Site, agent: Agent, peers: Mapping[str, Peer]) -> Unmanaged:
    if name == "gate-mps":
        return GateUnderMps(name, site, agent)
    if name in AGENT_PATHS:
        return Warden(name, site, agent)
    if name in peers:
        return UnderPeer(peers[name], site)
    # A card in MIG mode can run nothing outside an instance.
    if name == "mig" or (name == "alone" and site.card.is_in_mig_mode()):
        return Mig(name, site)
    return UnderMps(name, site) if name == "mps" else Unmanaged(name, site)


class Runner:
    def __init__(self, site: Site, results: Results, interrupts: Interrupts) -> None:
        self._results, self._interrupts = results, interrupts
        self._metadata, self._suite = results.metadata, results.metadata.suite
        agent = Agent(site, results.logs)
        self._paths = {
            name: make_path(name, site, agent, self._suite.peers()) for name in self._suite.paths
        }
        self._progress = Progress(site.simulated, self._metadata.phase_seconds)
        self._jobs: deque[Job] = deque()
        self._started: deque[Deployment] = deque()
        self._serial = 0

    def run(self) -> None:
        with self._progress, ExitStack() as cleanup:
            for path in self._paths.values():
                cleanup.callback(path.close)
            cleanup.callback(self._abandon)
            self._find_unavailable()
            rounds = plan(self._suite, self._metadata.unavailable)
            jobs = [job for each in rounds for job in each]
            runs = sum(len(job.repeats) for job in jobs)
            self._progress.expect(runs, sum(job.seconds for job in jobs))
            for each in rounds:
                self._run_round(each)

    def _run_round(self, jobs: list[Job]) -> None:
        """Nothing of the next round starts meanwhile, so each path's helpers end with its turn."""
        self._jobs.extend(jobs)
        while self._jobs or self._started:
            if not self._started:
                self._prepare_batch()
            self._carry_out(self._started[0])
            self._results.write_report_so_far()

    def _find_unavailable(self) -> None:
        for experiment in self._suite.experiment:
            for name in self._suite.paths_of(experiment):
                try:
                    self._paths[name].require(experiment)
                except UnavailableError as error:
                    self._metadata.unavailable.setdefault(experiment.name, {})[name] = str(error)
                    self._progress.say(f"{experiment.name}, {name}: unavailable: {error}")

    def _prepare_batch(self) -> None:
        """Imports are slow, so do several at once. Nothing is sampled until all are asleep."""
        room = min(MOST_WAITING, max(4, len(os.sched_getaffinity(0))))
        batch: list[Job] = []
        while self._jobs and (not batch or len(self._jobs[0].tenants) <= room):
            batch.append(self._jobs.popleft())
            room -= len(batch[-1].tenants)
        self._prepare(batch)

    def _prepare(self, jobs: list[Job]) -> None:
        """Put these at the head of the queue."""
        self._progress.enter("prepare", "starting tenants")
        batch = []
        for job in jobs:
            self._serial += 1
            path = self._paths[job.path]
            batch.append(Deployment(job, path, self._serial, self._suite.timeout_seconds))
        self._started.extendleft(reversed(batch))
        for deployment in batch:
            self._interrupts.check()
            with self._noting_failure(deployment):
                deployment.start()
        for deployment in batch:
            if deployment.failure is None:
                with self._noting_failure(deployment), self._interrupts.allowed():
                    deployment.wait_until_started()

    def _carry_out(self, deployment: Deployment) -> None:
        job, left = deployment.job, deque(deployment.job.repeats)
        self._progress.enter("deploy", job.label)
        if deployment.failure is None:
            with self._noting_failure(deployment), self._interrupts.allowed():
                deployment.deploy()
        self._record_setup(deployment)
        was_deployed = deployment.failure is None
        if deployment.failure is not None:
            self._note(job.label, (kind_of_failure(deployment.failure), deployment.failure))
        while left and deployment.failure is None:
            self._repeat(deployment, left.popleft())
        # Another try would only fail in the same way, or hang for as long again.
        if not was_deployed or kind_of_failure(deployment.failure or "") == "timeout":
            while left:
                self._finish(job, new_run(job, left.popleft()), deployment.failure)
        self._progress.enter("tear down", job.label)
        deployment.tear_down(self._results.logs)
        self._started.popleft()
        self._progress.enter("reset", job.label)
        if not deployment.reset():
            self._note(job.label, ("interference", "its tenants were slow to leave the GPU"))
        if left:
            self._prepare([replace(job, repeats=tuple(left))])
        # An idle agent or MPS server would still be a difference in the next path's samples.
        coming = {each.path for each in (*(d.job for d in self._started), *self._jobs)}
        if not coming.intersection(AGENT_PATHS if job.path in AGENT_PATHS else [job.path]):
            deployment.path.close()

    def _repeat(self, deployment: Deployment, repeat: int) -> None:
        job = deployment.job
        run, where = new_run(job, repeat), f"{job.label}, repeat {repeat}"
        notes: list[Note] = []
        with self._noting_failure(deployment), self._interrupts.allowed():
            notes = deployment.measure(
                run, job.timing(), lambda phase: self._progress.enter(phase, where)
            )
        if deployment.failure is not None:
            notes.append((kind_of_failure(deployment.failure), deployment.failure))
        self._note(where, *notes)
        self._finish(job, run, deployment.failure)

    def _finish(self, job: Job, run: Run, error: str | None) -> None:
        if error is not None:
            run.error, run.traces = error, {}
        self._results.add(run)
        self._progress.finish(job.label, run)

    def _record_setup(self, deployment: Deployment) -> None:
        metadata, job = self._metadata, deployment.job
        given = metadata.given.setdefault(job.experiment.name, {})
        given.setdefault(job.path, {}).update(deployment.given)
        metadata.loads.setdefault(job.experiment.name, {}).update(deployment.facts)
        metadata.software |= deployment.software

    def _note(self, where: str, *notes: Note) -> None:
        self._metadata.anomalies += [Anomaly(kind=k, where=where, detail=d) for k, d in notes]

    def _abandon(self) -> None:
        self._progress.enter("tear down", "cleaning up")
        with ExitStack() as each:
            for deployment in reversed(self._started):
                each.callback(deployment.tear_down, self._results.logs)

    @contextmanager
    def _noting_failure(self, deployment: Deployment) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Whatever it is, the other paths are still worth having.
            deployment.failure = describe(error)
