"""The cases of one test, side by side under one agent, each on a card of its own."""

from dataclasses import dataclass, field

import settling
from gpuwarden.sim import SimulatedGpu
from programs import MS, busy
from rig import Job, Rig
from share.loads import Counter
from waiting import at_once


@dataclass
class OwnCard:
    """A card and the one tenant that is tested on it."""

    rig: Rig = field(repr=False)
    index: int

    @property
    def tenant(self) -> str:
        return f"t{self.index}"

    def run(self, flags: str, function, *arguments) -> Job:
        """Returns once the function has said that it is ready."""
        return self.beside(f"--name {self.tenant} {flags}", function, *arguments)

    def beside(self, flags: str, function, *arguments) -> Job:
        """As `run`, for another tenant."""
        job = self.rig.run(flags, function, *arguments, CUDA_VISIBLE_DEVICES=str(self.index))
        job.line()
        return job

    def neighbour(self) -> Job:
        """A tenant with the shim and no limit, which always has work."""
        return self.beside("", busy, 2 * MS, 100)

    def counter(self) -> Counter:
        return Counter(self.rig.directory / f"work-{self.index}")

    @staticmethod
    def window(work: Counter) -> settling.Window:
        return lambda seconds: settling.measure(lambda: [work.seconds()], seconds)

    def settles(self, targets: dict, within: float, seconds: float = 0.7) -> None:
        self.rig.settles(targets, within, seconds, self.index)

    def assert_held(self, by: str, cores: int, within: float, seconds: float) -> None:
        self.rig.settles({None: cores}, within, seconds, self.index)
        assert self.use()["enforcement"] == by

    def use(self) -> dict:
        return self.rig.use(self.tenant, self.index)


def side_by_side(rig: Rig, check, cases: list[tuple], gpus=None) -> None:
    """Call `check(card, *case)` for each case."""
    rig.start_agent(gpus=gpus or [SimulatedGpu()] * len(cases))
    calls = [(OwnCard(rig, index), *case) for index, case in enumerate(cases)]
    at_once(lambda call: check(*call), calls)
