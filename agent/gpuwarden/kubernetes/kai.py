"""KAI's fractions of a card, which are annotations and no resource.

KAI starts a reservation pod that asks for one nvidia.com/gpu, and writes that card's UUID on
itself. It then gives the pods of the same group the UUID in NVIDIA_VISIBLE_DEVICES.
"""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from pydantic import Field

from gpuwarden.discovery.dialects import OURS
from gpuwarden.kubernetes.resources import whole_quantity
from gpuwarden.model.limits import Limits
from gpuwarden.model.units import Size, parse_size
from gpuwarden.model.validation import StrictModel

FRACTION, MEMORY = "gpu-fraction", "gpu-memory"
CONTAINER, CARDS = "gpu-fraction-container-name", "gpu-fraction-num-devices"
GROUP, RESERVED = "runai-gpu-group", "run.ai/reserve_for_gpu_index"
SCHEDULERS = ("kai-scheduler", "runai-scheduler")
MOST_GROUPS = 64


class Fractions(StrictModel):
    limits: dict[str, Limits] = Field(default_factory=dict)  # by container
    groups: tuple[str, ...] = ()  # one for each card
    is_reservation: bool = False
    reserved: str | None = None  # the card that a reservation pod says it has

    def as_ours(self, ours: Mapping[str, str]) -> dict[str, str]:
        """The same as annotations of ours, where the pod has none for that limit."""
        return {
            f"{OURS}{limit}.{name}": str(value)
            for name, limits in self.limits.items()
            for limit, value in limits.given().items()
            if OURS + limit not in ours and f"{OURS}{limit}.{name}" not in ours
        }


def read_fractions(document: Mapping[str, Any]) -> tuple[Fractions, dict[str, str | None]]:
    """Also returns the annotations that it met, each with why it sets nothing, or None."""
    metadata, spec = document["metadata"], document["spec"]
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    groups = sorted({text for key, text in labels.items() if key.partition("/")[0] == GROUP})
    # Anyone can choose a pod's name and labels, but not its namespace.
    is_reservation = metadata["name"].startswith("gpu-reservation") and len(groups) == 1
    is_reservation &= metadata["namespace"].endswith("-reservation")
    names = [each["name"] for each in (*spec["containers"], *(spec.get("initContainers") or ()))]
    chosen = annotations.get(CONTAINER, next(iter(names), ""))
    met: dict[str, str | None] = {}
    sizes: dict[tuple[str, str], Size] = {}
    for key, name, part in _keys(names, chosen):
        if key not in annotations:
            continue
        try:
            if name not in names:
                raise ValueError(f"{CONTAINER} names no container of this pod")
            # Others use so plain a name too, with other units.
            if key == MEMORY and not groups and spec.get("schedulerName") not in SCHEDULERS:
                raise ValueError(f"it is read only with schedulerName: {SCHEDULERS[0]}")
            sizes.setdefault((name, part), _size(key, annotations[key].strip()))
            met[key] = None
        except ValueError as error:
            met[key] = str(error)
    limits = {}
    for name in {name for name, _ in sizes}:
        request, cap = sizes.get((name, "request")), sizes.get((name, "limit"))
        if request and cap and request.amount < cap.amount:
            limits[name] = Limits(memory=cap, memory_request=request)
        else:
            limits[name] = Limits(memory=cap or request or sizes[name, "whole"])
    fractions = Fractions(
        limits=limits,
        groups=tuple(groups[:MOST_GROUPS]),
        is_reservation=is_reservation,
        reserved=annotations.get(RESERVED, "")[:64] or None if is_reservation else None,
    )
    return fractions, met


def _keys(names: list[str], chosen: str) -> Iterator[tuple[str, str, str]]:
    yield FRACTION, chosen, "whole"
    yield MEMORY, chosen, "whole"
    for name in names:
        for part in ("request", "limit"):
            yield f"nvidia.com/container.{name}.gpu-memory.{part}", name, part


def _size(key: str, text: str) -> Size:
    if key == FRACTION:
        if not re.fullmatch(r"0?\.[0-9]{1,20}", text) or not Decimal(text):
            raise ValueError("write a number above 0 and below 1, such as 0.5")
        return parse_size(f"{Decimal(text) * 100:.4f}%")
    if key == MEMORY:
        if not re.fullmatch("[0-9]{1,9}", text) or not int(text):
            raise ValueError("write a whole number of MiB, such as 2000")
        return parse_size(f"{int(text)}Mi")
    if not (count := whole_quantity(text)):
        raise ValueError("write a quantity, such as 8Gi")
    return parse_size(f"{count}B")
