"""GPU loads that need no framework and no toolkit, only a driver."""

from gpuwarden.load.loads import LoadKind, run_load

__all__ = ["LoadKind", "run_load"]
