"""Training: the same ResNet-18 step as in the project's own GPU checks."""

import torch
import torchvision  # noqa: F401 - Train needs it, and it is slow to import

from gpuwarden.bench.acceptance.tenant.loops import ClosedLoop, Settings
from gpuwarden.bench.programs.torch_loads import Train

# The first loads the kernels, and the second is the first with the optimizer's state.
FIRST_STEPS = 2


class Training(ClosedLoop):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        torch.manual_seed(0)
        self._train = Train()
        self.facts |= {"model": "ResNet-18", "batch": Train.batch}
        for _ in range(FIRST_STEPS):
            self.step()

    def step(self) -> float:
        self._train.step()
        self._train.stamps.clear()
        return 1
