"""What every case works with: the device, the agent, the workers and their rates alone."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from gpuwarden.bench.agent import GPUWARDEN, NO_LIMIT, Agent
from gpuwarden.bench.device import Device
from gpuwarden.bench.latency_verdicts import Served
from gpuwarden.bench.launches import Launch
from gpuwarden.bench.mps import Mps
from gpuwarden.bench.processes import BenchError, UnavailableError, sleep_until
from gpuwarden.bench.series import Window
from gpuwarden.bench.verdicts import Usage
from gpuwarden.bench.workers import Worker, dismiss, program, seconds_left
from gpuwarden.errors import UserError

SHARED_LOADS = ("train", "deep", "graph")
GRAPH_LOADS = ("graph", "serve")
# Gated tenants of the shared loads are born with this share, so that their start can be measured.
FIRST_SHARE = 30
DEFAULT_POLICY = "strict"
START_TIMEOUT = 90
BASELINE_SECONDS = 3
# All launches count from one moment, so that several that hang cost no more time than one.
LAUNCH_TIMEOUTS = {"started": 65, "ready": 85}
LAUNCHED_STEP_TIMEOUT = 20
# Each worker has its own, so that a tenant compiles for itself and nothing is left behind.
CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUPY_CACHE_DIR")


@dataclass(frozen=True)
class Options:
    cases: tuple[str, ...]
    loads: tuple[str, ...]
    shares: tuple[int, ...]
    seconds: float
    peer: Path | None
    gpu: int
    output: Path


class Role(NamedTuple):
    """A load and the way it is run. `plain` has no gpuwarden; `unlimited` starts with no limit."""

    load: str
    path: Literal["plain", "gate", "pause", "unlimited", "peer", "mps-plain", "mps-gate"]

    @property
    def name(self) -> str:
        return f"{self.load}-{self.path}"


# Once its own case is over it may have limits, which spares starting another worker.
SECOND_TRAIN = Role("train", "unlimited")


class Rig:
    def __init__(
        self,
        options: Options,
        device: Device,
        agent: Agent,
        environment: Mapping[str, str],
        folder: Path,
    ) -> None:
        self.options = options
        self.device = device
        self.agent = agent
        self.workers: dict[str, Worker] = {}
        self.rates_alone: dict[str, float] = {}
        self.served_alone: Served | None = None
        self.graph_layers: int | None = None
        self.mps = Mps(folder, environment)
        self.until_case_ends = ExitStack()
        self.windows: list[dict[str, Any]] = []
        self._environment = environment
        self._folder = folder
        self._limited: set[str] = set()
        self._terms: dict[Worker, set[str]] = {}
        self._card_policy = DEFAULT_POLICY
        self._failures: dict[str, Exception] = {}
        self._launched_at: dict[str, float] = {}

    def start(self, roles: Iterable[Role]) -> None:
        """Start workers side by side and warm them up. A failure waits for the case it affects."""
        starting = {role: self._spawn_load(role) for role in sorted(set(roles))}
        deadline = time.monotonic() + START_TIMEOUT
        for worker in starting.values():
            with self._noting_failure(worker):
                worker.expect("started", seconds_left(deadline))

        deadline = time.monotonic() + START_TIMEOUT
        if calibrator := starting.pop(Role("graph", "plain"), None):
            with self._noting_failure(calibrator):  # First, because it needs the GPU to itself.
                calibrator.send("prepare")
                self.graph_layers = calibrator.expect("ready", START_TIMEOUT)["graph_layers"]
        for role, worker in starting.items():
            with self._noting_failure(worker):
                if role.load in GRAPH_LOADS and self.graph_layers is None:
                    raise BenchError("the size of the graph could not be calibrated")
                worker.send(f"prepare {self.graph_layers or ''}")
        for worker in starting.values():
            if worker.name not in self._failures:
                with self._noting_failure(worker):
                    worker.expect("ready", seconds_left(deadline))

    def spawn(
        self,
        name: str,
        command: list[str],
        run_options: list[str] | None,
        variables: Mapping[str, str] | None = None,
    ) -> Worker:
        """Start a command under `gpuwarden run`, or by itself if `run_options` is None."""
        if run_options is not None:
            command = [*GPUWARDEN, "run", "--name", name, *run_options, "--", *command]
        environment = {**self._environment, **(variables or {})}
        self.workers[name] = Worker(name, command, environment, self._folder)
        return self.workers[name]

    def launch(self, launches: Iterable[Launch]) -> None:
        """Start those that have not been started, and wait for none."""
        for each in launches:
            if each.name not in self.workers and not each.missing:
                caches = {name: str(self._folder / f"{each.name}.{name}") for name in CACHES}
                variables = {"PYTHONFAULTHANDLER": "1", **caches, **each.variables}
                worker = self.spawn(each.name, each.command, each.run_options, variables)
                worker.step_timeout = LAUNCHED_STEP_TIMEOUT
                self._launched_at[each.name] = time.monotonic()

    def launched(self, launch: Launch, stage: str = "started") -> Worker:
        if launch.missing:
            raise UnavailableError(f"{launch.missing} is not installed")
        worker = self.workers[launch.name]
        for event in ("started", stage):
            deadline = self._launched_at[launch.name] + LAUNCH_TIMEOUTS[event]
            worker.expect(event, seconds_left(deadline))
        return worker

    def is_unharmed(self, tenant: Worker) -> bool:
        return tenant.process.is_alive() and not self.agent.has_signalled(tenant.name)

    def worker(self, role: Role) -> Worker:
        if role.name in self._failures:
            raise self._failures[role.name]
        return self.workers[role.name]

    def limit(self, worker: Worker, cores: int) -> None:
        self._limited.add(worker.name)
        self.agent.set_cores(worker.name, cores)

    def set_terms(self, worker: Worker, **terms: object) -> None:
        """A weight or a priority, say, until the next rest."""
        self.agent.change_limits(worker.name, **terms)
        # Only now: taking back what was refused would fail too, and cost later cases the worker.
        self._terms.setdefault(worker, set()).update(terms)

    def set_card_policy(self, policy: str = DEFAULT_POLICY) -> None:
        if policy != self._card_policy:
            self.agent.set_policy(self.options.gpu, policy)
            self._card_policy = policy

    def run_at(self, role: Role, cores: int) -> Worker:
        worker = self.worker(role)
        self.limit(worker, cores)
        worker.go()
        return worker

    def observe(self, label: str, start: float, seconds: float) -> Window:
        """Wait until a window has passed, and note it for the raw data."""
        window = Window(start, start + seconds)
        self.windows.append({"label": label, **window._asdict()})
        sleep_until(window.end)
        return window

    def rate_alone(self, load: str) -> float:
        """Measured on first use, so ask before anything else is running."""
        if load not in self.rates_alone:
            worker = self.worker(Role(load, "plain"))
            window = self.observe(f"{load} alone", worker.go() + 0.7, BASELINE_SECONDS)
            self.rates_alone[load] = worker.rate(window)
            worker.halt()
        return self.rates_alone[load]

    def usage(self, worker: Worker, rate_alone: float, window: Window) -> Usage:
        return Usage(100 * worker.rate(window) / rate_alone, *self.device.utilisation(window))

    def rest(self) -> None:
        """Halt the running loads and undo every setting, so that none weighs on no later case."""
        while self._terms:  # Of idle workers too: a class counts for as long as there is a context.
            worker, names = self._terms.popitem()
            if not worker.has_exited():
                with self._noting_failure(worker):
                    self.agent.change_limits(worker.name, **dict.fromkeys(names))
        with suppress(UserError, OSError):  # The next experiment tries again, and reports it.
            self.set_card_policy()
        for worker in self.workers.values():
            if worker.running:
                with self._noting_failure(worker):
                    try:
                        self.lift_limit(worker)  # First: a throttled step is slow to end.
                    finally:
                        worker.halt()

    def lift_limit(self, worker: Worker) -> None:
        if worker.name in self._limited and self.agent.is_running() and not worker.has_exited():
            self._limited.remove(worker.name)
            self.agent.set_cores(worker.name, NO_LIMIT)

    def lift_all_limits(self) -> None:
        for worker in self.workers.values():
            with self._noting_failure(worker):
                self.lift_limit(worker)

    def send_away(self, launches: Iterable[Launch]) -> None:
        dismiss(self.workers[each.name] for each in launches if each.name in self.workers)

    def keep_only(self, roles: Iterable[Role]) -> None:
        kept = {role.name for role in roles}
        dismiss(worker for name, worker in self.workers.items() if name not in kept)

    def _spawn_load(self, role: Role) -> Worker:
        command = program("torch_loads", role.load)
        if role.path == "plain":
            return self.spawn(role.name, command, None)
        if role.path in ("mps-plain", "mps-gate"):
            run_options: list[str] | None = [] if role.path == "mps-gate" else None
            return self.spawn(role.name, command, run_options, self.mps.variables)
        if role.path == "peer":
            variables = {
                "LD_PRELOAD": str(self.options.peer),
                "CUDA_DEVICE_SM_LIMIT": str(FIRST_SHARE),
                "GPU_CORE_UTILIZATION_POLICY": "force",
                "CUDA_DEVICE_MEMORY_SHARED_CACHE": str(self._folder / f"{role.name}.cache"),
            }
            return self.spawn(role.name, command, None, variables)
        if role.path == "gate" and role.load in SHARED_LOADS:
            self._limited.add(role.name)
            return self.spawn(role.name, command, ["--cores", str(FIRST_SHARE)])
        return self.spawn(role.name, command, ["--no-shim"] if role.path == "pause" else [])

    @contextmanager
    def _noting_failure(self, worker: Worker) -> Iterator[None]:
        try:
            yield
        except (UserError, OSError) as error:
            self._failures.setdefault(worker.name, error)
            worker.kill()
