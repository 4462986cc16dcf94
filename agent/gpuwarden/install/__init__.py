"""Sets a node up as a service that limits containers, and takes that down again."""

from gpuwarden.install.steps import install, uninstall

__all__ = ["install", "uninstall"]
