"""Rewrites a node's files as the release before this one reads them."""

from gpuwarden.install.rollback.steps import roll_back

__all__ = ["roll_back"]
