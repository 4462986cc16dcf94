"""The ways of sharing a GPU. Each turns the same tenant into a launch, as well as it can."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpuwarden.bench.experiment.spec import GATE_PATHS, Experiment, Tenant
from gpuwarden.bench.harness.agent import GPUWARDEN, Agent
from gpuwarden.bench.harness.mps import Mps, require_mps
from gpuwarden.bench.harness.processes import BenchError, UnavailableError
from gpuwarden.bench.harness.site import Site
from gpuwarden.bench.harness.workers import Worker
from gpuwarden.bench.results.records import AnomalyKind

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


class Warden(Unmanaged):
    """The gate, unless `name` is pause."""

    def __init__(self, name: str, site: Site, agent: Agent) -> None:
        super().__init__(name, site)
        self._agent = agent

    def open(self) -> None:
        self._agent.open()

    def launch(self, experiment: Experiment, tenant: Tenant, name: str) -> Launch:
        options = ["--cores", str(cores)] if (cores := tenant.limit_on(self.name)) else []
        if self.name == "pause":
            options.append("--no-shim")
        else:
            options += ["--priority", tenant.priority] if tenant.priority else []
            options += ["--swap"] if tenant.swap else []
        prefix = [*GPUWARDEN, "run", "--name", name, *options, "--"]
        return Launch(" ".join(["gpuwarden run", *options]), prefix)

    def inspect(self, running: Sequence[tuple[Tenant, Worker]]) -> list[Note]:
        notes = self._agent.new_trouble()
        meant = "gate" if self.name in GATE_PATHS else self.name
        for tenant, worker in running:
            found = self._agent.enforcements(worker.name)
            if (tenant.limit_on(self.name) or 100) < 100 and meant not in found:
                held = " and ".join(sorted(found)) or "none"
                notes.append(f"the enforcement of {tenant.name} was {held}, not {meant}")
        return [("agent", note) for note in notes]

    def close(self) -> None:
        self._agent.close()


class UnderMps(Unmanaged):
    def __init__(self, name: str, site: Site) -> None:
        super().__init__(name, site)
        self.mps = Mps(site.scratch / name, site.environment)
        self._failure: BenchError | None = None

    def require(self, experiment: Experiment) -> None:
        super().require(experiment)
        if self.site.simulated:
            raise UnavailableError("the simulator has no MPS daemon or thread percentages")
        require_mps()

    def open(self) -> None:
        if not self.mps.was_started:
            try:
                self.mps.start()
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
        return Launch(said, variables=self.mps.variables | limits)

    def inspect(self, running: Sequence[tuple[Tenant, Worker]]) -> list[Note]:
        # A client that cannot reach the daemon runs without MPS, and says nothing.
        clients = len(self.mps.clients())
        listed = f"MPS listed {clients} clients for {len(running)} tenants"
        # A user's command need not use the GPU at all.
        if clients < sum(not tenant.command for tenant, _ in running):
            raise BenchError(f"{listed}, so some ran without it")
        return [("failure", listed)] if clients < len(running) else []

    def helpers(self) -> set[int]:
        return {self.mps.server.pid} if self.mps.server else set()

    def close(self) -> None:
        self.mps.close()


class GateUnderMps(UnderMps):
    """The gate sets the limits, and MPS only lets kernels run side by side."""

    def __init__(self, name: str, site: Site, agent: Agent) -> None:
        super().__init__(name, site)
        self._gate = Warden(name, site, agent)

    def open(self) -> None:
        self._gate.open()
        super().open()

    def launch(self, experiment: Experiment, tenant: Tenant, name: str) -> Launch:
        gated = self._gate.launch(experiment, tenant, name)
        return Launch(f"a private MPS daemon; {gated.said}", gated.prefix, self.mps.variables)

    def inspect(self, running: Sequence[tuple[Tenant, Worker]]) -> list[Note]:
        return super().inspect(running) + self._gate.inspect(running)

    def close(self) -> None:
        super().close()
        self._gate.close()
