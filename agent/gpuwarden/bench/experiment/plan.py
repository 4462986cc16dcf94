"""Which deployments a file calls for, and in what order."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from gpuwarden.bench.experiment.spec import Experiment, Suite, Tenant

# These go first, so that the agent has gone before any other path is sampled. The last of them
# ends its MPS daemon too.
AGENT_PATHS = ("gate", "pause", "gate-mps")
# A load with no controller above it only has to get its clocks up.
SHORT_WARM_UP = 0.25
FEWEST_REQUESTS = 6  # In a brief run alone, which must still have a median.
SEEDS_A_SERVER = 1000  # More than there can be repeats.

Timing = tuple[float, float, float]  # Seconds of rest, warm-up and sample.
Unavailable = Mapping[str, Mapping[str, str]]  # The reason, by experiment and path.


@dataclass(frozen=True)
class Job:
    experiment: Experiment
    path: str
    tenants: tuple[Tenant, ...]
    repeats: tuple[int, ...]

    @property
    def label(self) -> str:
        who = f" ({self.tenants[0].name})" if self.tenants != tuple(self.experiment.tenant) else ""
        return f"{self.experiment.name}, {self.path}{who}"

    def timing(self) -> Timing:
        """A server gets the same arrivals on every path. A model that is alone needs fewer."""
        experiment, (first, *others) = self.experiment, self.tenants
        is_bare = self.path in ("alone", "unmanaged") and not others
        is_closed_loop = not first.serves and first.load != "command"
        is_brief = (is_bare and is_closed_loop) or (self.path, first.load) == ("alone", "model")
        if experiment.alone_seconds and is_brief:
            return 0, min(SHORT_WARM_UP, experiment.warm_up_seconds), experiment.alone_seconds
        return experiment.rest_seconds, experiment.warm_up_seconds, experiment.sample_seconds

    def rate(self, server: Tenant) -> float:
        seconds = self.timing()[2]
        is_brief = seconds < self.experiment.sample_seconds
        return max(server.rate, FEWEST_REQUESTS / seconds) if is_brief else server.rate

    def seed(self, server: Tenant, repeat: int) -> int:
        """The same on every path. Servers that shared one would be asked at the same instants."""
        servers = [each for each in self.experiment.tenant if each.serves]
        return SEEDS_A_SERVER * servers.index(server) + repeat

    @property
    def seconds(self) -> float:
        """Without the time that its tenants take to start and end."""
        return len(self.repeats) * sum(self.timing())


def plan(suite: Suite, unavailable: Unavailable) -> list[list[Job]]:
    """The rounds. Each visits every path, so with several a drift in the machine touches all."""
    repeats = tuple(range(1, suite.repeats + 1))
    apart = [(each,) for each in repeats]
    if suite.alternate:
        return [list(one_round(suite, unavailable, [each])) for each in apart]
    return [list(one_round(suite, unavailable, apart if suite.redeploy else [repeats]))]


def one_round(
    suite: Suite, unavailable: Unavailable, repeats: Sequence[tuple[int, ...]]
) -> Iterator[Job]:
    for path in sorted(suite.paths, key=lambda path: (path not in AGENT_PATHS, path == "gate-mps")):
        for experiment in suite.experiment:
            if path not in suite.paths_of(experiment) or path in unavailable.get(
                experiment.name, {}
            ):
                continue
            everyone = tuple(experiment.tenant)
            # A command that reports no progress has no figures to compare.
            groups = [(t,) for t in everyone if t.progress] if path == "alone" else [everyone]
            yield from (Job(experiment, path, group, each) for group in groups for each in repeats)
