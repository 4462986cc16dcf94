"""The parts of the agent that all GPUs share."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from gpuwarden.control.tuning import Tuning
from gpuwarden.discovery.process_table import ProcessTable
from gpuwarden.discovery.registry import Registry
from gpuwarden.enforce.pauser import Pauser
from gpuwarden.enforce.scheduler import Scheduler
from gpuwarden.enforce.shim_server import ShimServer
from gpuwarden.gpu.sensors import Sensors
from gpuwarden.host.paths import Paths
from gpuwarden.host.procfs import Process
from gpuwarden.node.budgets import Budgets
from gpuwarden.node.events import Events
from gpuwarden.node.holders import Holders
from gpuwarden.node.lateness import Lateness
from gpuwarden.node.missing_shim.inquiries import Inquiries
from gpuwarden.node.other_shims import OtherShims
from gpuwarden.node.problems import Problems
from gpuwarden.node.sharing import CardSharing
from gpuwarden.node.stored.losses import Losses


@dataclass(frozen=True)
class Services:
    registry: Registry
    sharing: CardSharing
    process_table: ProcessTable
    shim_server: ShimServer
    scheduler: Scheduler
    pauser: Pauser
    events: Events
    problems: Problems
    losses: Losses
    sensors: Sensors
    tuning: Tuning
    dry_run: bool
    on_host: bool  # in its PID namespace
    allowance: int  # bytes of overhead past a cap that are put down to the driver
    holders: dict[int, Holders] = field(default_factory=dict)  # the latest, by GPU index
    ending: set[Process] = field(default_factory=set)  # told to end, so no longer paused
    in_transit: set[Process] = field(default_factory=set)  # see `left_alone`
    other_shims: OtherShims = field(default_factory=OtherShims)
    lateness: Lateness = field(default_factory=Lateness)

    @contextmanager
    def left_alone(self, processes: Collection[Process]) -> Iterator[None]:
        """They are neither paused nor killed meanwhile, as they must take part in a move."""
        self.in_transit.update(processes)
        try:
            yield
        finally:
            self.in_transit.difference_update(processes)

    @cached_property
    def budgets(self) -> Budgets:
        return Budgets(self.registry)

    @cached_property
    def missing_shims(self) -> Inquiries:
        return Inquiries(self.events, Paths.from_environment())
