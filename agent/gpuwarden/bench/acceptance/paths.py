"""The ways of sharing a GPU. Each turns the same tenant into a launch, as well as it can."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpuwarden.bench.acceptance.records import AnomalyKind
from gpuwarden.bench.acceptance.site import Site
from gpuwarden.bench.acceptance.spec import GATE_PATHS, Experiment, Tenant
from gpuwarden.bench.agent import GPUWARDEN, Agent
from gpuwarden.bench.mps import Mps, require_mps
from gpuwarden.bench.processes import BenchError, UnavailableError
from gpuwarden.bench.workers import Worker

# Not "overbooked": tenants that wait for a later run are booked, though they take no share.
TROUBLE = {
    "memory_refused", "memory_kill", "memory_term", "memory_warning",
    "evasion", "gpu_problem", "xid", "agent_problem", "pacer_restarted",
}  # fmt: skip
BELOW_NORMAL = "1"

Note = tuple[AnomalyKind, str]


@dataclass(frozen=True)
class Launch:
    said: str = "nothing"  # What it was given, for the report.
    prefix: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)


def spelt(variables: Mapping[str, str]) -> str:
    return " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())


class Unmanaged:
    """The driver's own time slicing, and the base of the other paths."""

    def __init__(self, name: str, site: Site) -> None:
        self.name = name
        self.site = site
        self.card = site.card

    def require(self, experiment: Experiment) -> None:
        """Raise UnavailableError, with the reason, if the experiment cannot run this way."""
        if self.card.is_in_mig_mode():
            raise UnavailableError("the GPU is in MIG mode; pick a whole one, and set mig_gpu")

    def open(self) -> None:
        """Start what its tenants need, unless it runs already."""

    def launch(self, experiment: Experiment, tenant: Tenant, name: str) -> Launch:
        return Launch()

    def inspect(self, running: Sequence[tuple[Tenant, Worker]]) -> list[Note]:
        """Raise BenchError if the tenants are not really on this path."""
        return []

    def helpers(self) -> set[int]:
        """Its own processes on the card."""
        return set()

    def close(self) -> None:
        """Called once its tenants have gone, perhaps more than once."""


class Mig(Unmanaged):
    """Tenants take the existing instances in order."""

    def __init__(self, name: str, site: Site) -> None:
        super().__init__(name, site)
        self.card = site.mig_card

    def require(self, experiment: Experiment) -> None:
        have, need = len(self.card.mig_instances()), len(experiment.tenant)
        if have < need:
            raise UnavailableError(
                f"GPU {self.card.index} has {have or 'no'} MIG instance{'s' * (have != 1)}; "
                f"create {need}, or name a GPU that has them in mig_gpu"
            )

    def launch(self, experiment: Experiment, tenant: Tenant, name: str) -> Launch:
        uuid, profile = self.card.mig_instances()[experiment.tenant.index(tenant)]
        variables = {"CUDA_VISIBLE_DEVICES": uuid}
        return Launch(f"{spelt(variables)} ({profile})", variables=variables)


class PrivateAgent:
    """Shared by the gate and the pause."""

    def __init__(self, site: Site, logs: Path) -> None:
        self._site, self._logs = site, logs
        self._agent: Agent | None = None
        self._starts = 0
        self._seen: list[object] = []

    def open(self) -> None:
        if self._agent and self._agent.is_running():
            return
        self.close()
        self._starts += 1
        site, log = self._site, self._logs / f"agent-{self._starts}.log"
        # In its own session, so that Ctrl-C does not end it before its tenants.
        self._agent = Agent(
            site.scratch, site.environment, log, simulate=site.simulated, own_session=True
        )
        self._agent.stop_polling()
        self._agent.wait_until_ready()

    def running(self) -> Agent:
        if not (self._agent and self._agent.is_running()):
            raise BenchError(f"the agent exited; see logs/agent-{self._starts}.log")
        return self._agent

    def new_trouble(self) -> list[str]:
        events = [
            e for e in self.running().events() if e["kind"] in TROUBLE and e not in self._seen
        ]
        self._seen += events
        return [event["message"] for event in events]

    def close(self) -> None:
        if self._agent:
            self._agent.close()
            self._agent = None


class Warden(Unmanaged):
    """The gate, unless `name` is pause."""

    def __init__(self, name: str, site: Site, agent: PrivateAgent) -> None:
        super().__init__(name, site)
        self._agent = agent

    def open(self) -> None:
        self._agent.open()

    def launch(self, experiment: Experiment, tenant: Tenant, name: str) -> Launch:
        options = ["--cores", str(cores)] if (cores := tenant.limit_on(self.name)) else []
        if self.name == "pause":
            options.append("--no-shim")
        elif tenant.priority:
            options += ["--priority", tenant.priority]
        prefix = [*GPUWARDEN, "run", "--name", name, *options, "--"]
        return Launch(" ".join(["gpuwarden run", *options]), prefix)

    def inspect(self, running: Sequence[tuple[Tenant, Worker]]) -> list[Note]:
        notes = self._agent.new_trouble()
        meant = "gate" if self.name in GATE_PATHS else self.name
        for tenant, worker in running:
            found = self._agent.running().enforcements(worker.name)
            if (tenant.limit_on(self.name) or 100) < 100 and meant not in found:
                held = " and ".join(sorted(found)) or "none"
                notes.append(f"the enforcement of {tenant.name} was {held}, not {meant}")
        return [("agent", note) for note in notes]

    def close(self) -> None:
        self._agent.close()


class UnderMps(Unmanaged):
    def __init__(self, name: str, site: Site) -> None:
        super().__init__(name, site)
        self._mps = Mps(site.scratch / name, site.environment)
        self._failure: BenchError | None = None

    def require(self, experiment: Experiment) -> None:
        super().require(experiment)
        if self.site.simulated:
            raise UnavailableError("the simulator has no MPS daemon or thread percentages")
        require_mps()

    def open(self) -> None:
        if not self._mps.was_started:
            try:
                self._mps.start()
            except BenchError as error:
                self._failure = error
        if self._failure:
            raise self._failure

    def launch(self, experiment: Experiment, tenant: Tenant, name: str) -> Launch:
        cores = tenant.limit_on(self.name)
        limits = {"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": str(cores)} if cores else {}
        if any(other.rank > tenant.rank for other in experiment.tenant):
            limits["CUDA_MPS_CLIENT_PRIORITY"] = BELOW_NORMAL
        said = f"a private MPS daemon; {spelt(limits) or 'no limit'}"
        return Launch(said, variables=self._mps.variables | limits)

    def inspect(self, running: Sequence[tuple[Tenant, Worker]]) -> list[Note]:
        # A client that cannot reach the daemon runs without MPS, and says nothing.
        self._mps.find_server()
        clients = len(self._mps.clients())
        listed = f"MPS listed {clients} clients for {len(running)} tenants"
        # A user's command need not use the GPU at all.
        if clients < sum(not tenant.command for tenant, _ in running):
            raise BenchError(f"{listed}, so some ran without it")
        return [("failure", listed)] if clients < len(running) else []

    def helpers(self) -> set[int]:
        return {self._mps.server.pid} if self._mps.server else set()

    def close(self) -> None:
        self._mps.close()


class GateUnderMps(UnderMps):
    """The gate sets the limits, and MPS only lets kernels run side by side."""

    def __init__(self, name: str, site: Site, agent: PrivateAgent) -> None:
        super().__init__(name, site)
        self._gate = Warden(name, site, agent)

    def open(self) -> None:
        self._gate.open()
        super().open()

    def launch(self, experiment: Experiment, tenant: Tenant, name: str) -> Launch:
        gated = self._gate.launch(experiment, tenant, name)
        return Launch(f"a private MPS daemon; {gated.said}", gated.prefix, self._mps.variables)

    def inspect(self, running: Sequence[tuple[Tenant, Worker]]) -> list[Note]:
        return super().inspect(running) + self._gate.inspect(running)

    def close(self) -> None:
        super().close()
        self._gate.close()
