"""A simulated NVIDIA driver, for the demo and the tests."""

from gpuwarden.sim.simulator import SimulatedGpu, Simulator

__all__ = ["SimulatedGpu", "Simulator"]
