"""A simulated NVIDIA driver, for the demo and the tests."""

from gpuwarden.sim.mps import MpsServer
from gpuwarden.sim.simulator import A100, SimulatedGpu, Simulator

__all__ = ["A100", "MpsServer", "SimulatedGpu", "Simulator"]
