"""A simulated NVIDIA driver, for the demo and the tests."""

from gpuwarden.sim.mps import MpsServer
from gpuwarden.sim.simulator import SimulatedGpu, Simulator

__all__ = ["MpsServer", "SimulatedGpu", "Simulator"]
