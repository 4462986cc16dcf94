"""Microsecond kernels, bound by the cost of launching them. They show what a path adds to that."""

from gpuwarden.bench.acceptance.tenant.loops import ClosedLoop, Settings
from gpuwarden.bench.programs.torch_loads import Tiny


class TinyKernels(ClosedLoop):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._tiny = Tiny()
        self.facts["kernels_a_step"] = Tiny.kernels
        self.step()  # Loads the kernel.

    def step(self) -> float:
        self._tiny.step()
        self._tiny.stamps.clear()
        return 1
