"""Reads how much of the host's memory a container may use."""

from collections.abc import Mapping
from typing import Any

from gpuwarden.kubernetes.resources import whole_quantity


def memory_limit(*holders: Mapping[str, Any]) -> int | None:
    """The least of the limits of a container and of its pod's spec."""
    texts = (((each.get("resources") or {}).get("limits") or {}).get("memory") for each in holders)
    return min(filter(None, map(_bytes, map(str, filter(None, texts)))), default=None)


def _bytes(text: str) -> int:
    """The API server writes 1.2Gi in thousandths of a byte."""
    return (whole_quantity(text.removesuffix("m")) or 0) // (1000 if text.endswith("m") else 1)
