"""What the commands call a tenant."""

from collections.abc import Mapping
from typing import Any


def full_name(name: str, about: Mapping[str, Any]) -> str:
    """`about` is a tenant or an event. A pod's name means something only in its namespace."""
    return f"{pod['namespace']}/{name}" if (pod := about.get("pod")) else name
