"""Dividing cards by MIG: layouts, plans to reach them, and carrying those out."""

from gpuwarden.mig.applying import apply_layout
from gpuwarden.mig.layout import Layout, parse_layout

__all__ = ["Layout", "apply_layout", "parse_layout"]
