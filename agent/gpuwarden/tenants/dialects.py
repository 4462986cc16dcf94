"""Limits as users of gpuwarden, HAMi, Volcano, xGPU and sGPU already write them on containers."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated, Any

from pydantic import Field

from gpuwarden.tenants.limits import Limits, StrictModel
from gpuwarden.tenants.units import Size, parse_cores, parse_size
from gpuwarden.text import MIB

OURS = "gpuwarden.io/"
GIB = 1024 * MIB
BLOCK = 128 * MIB
SGPU_SIZES = (512 * MIB, *(count * GIB for count in (1, 2, 4, 8, 16, 32, 48, 64, 80)))
_QUANTITY = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,6})?)(k|Ki)?")
_FOR_ONE_CARD = re.compile(r"(CUDA_DEVICE_(?:SM|MEMORY)_LIMIT)_([0-9]{1,4})")
_ZERO = re.compile(r"0+(\.0*)?\s*([kmgt]i?b?|%)?", re.IGNORECASE)


class DialectSettings(StrictModel):
    allow_opt_out: bool = False
    round_sgpu_memory: bool = False
    volcano_memory_factor: Annotated[int, Field(ge=1, le=1024)] = 1


@dataclass
class Wishes:
    """What a container asks for. Whatever cannot be read is a problem, and sets nothing."""

    limits: Limits = Limits()
    by_card: dict[int, Limits] = field(default_factory=dict)  # by the container's own numbering
    problems: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Context:
    settings: DialectSettings
    labels: Mapping[str, str]

    @property
    def cards(self) -> Decimal:
        """xGPU's figures are totals over this many."""
        count = _quantity(self.labels.get("volcano.sh/gpu-num", "1"))
        if count < 1 or count % 1:
            raise ValueError("volcano.sh/gpu-num must be a whole number from 1")
        return count


Reader = Callable[[str, _Context], Any]
"""Gives None for a value that means "not set", and raises ValueError for one that means nothing."""


def _quantity(text: str) -> Decimal:
    if not (match := _QUANTITY.fullmatch(text.strip())):
        raise ValueError(f"{text[:40]!r} is not a plain number")
    return Decimal(match[1]) * {None: 1, "k": 1000, "Ki": 1024}[match[2]]


def _bytes(count: Decimal) -> Size | None:
    return parse_size(f"{int(count)}B") if count else None


def _cores(text: str, _: _Context) -> int | None:
    return None if _ZERO.fullmatch(text.strip()) else parse_cores(text)


def _size(text: str, _: _Context) -> Size | None:
    """A bare number is bytes, so 20000 is refused as too small rather than taken for MiB."""
    if _ZERO.fullmatch(text.strip()):
        return None
    return parse_size(f"{text.strip()}B" if text.strip().isdecimal() else text)


def _sgpu_size(text: str, context: _Context) -> Size | None:
    size = _size(text, context)
    if size is None or size.is_percent or not context.settings.round_sgpu_memory:
        return size
    return next((Size(Decimal(step)) for step in SGPU_SIZES if step >= size.amount), size)


def _percentage(text: str, _: _Context) -> Size | None:
    number = _quantity(text.strip().removesuffix("%"))
    return parse_size(f"{number}%") if number else None


def _fraction_of_a_card(text: str, _: _Context) -> Size | None:
    """A whole number counts cards, and is no limit."""
    number = _quantity(text)
    if number > 1 and number % 1:
        raise ValueError("must be a whole number of cards, or less than one")
    return Size(number * 100, is_percent=True, step=BLOCK) if number % 1 else None


def _xgpu_cores(text: str, context: _Context) -> int | None:
    return _cores(
        str(int(total / context.cards) or 1) if (total := _quantity(text)) else "0", context
    )


# Of several spellings of one limit, the first here that is given wins.
LABELS: Sequence[tuple[str, str, Reader]] = (
    (f"{OURS}cores", "cores", lambda text, _: parse_cores(text)),
    (f"{OURS}memory", "memory", lambda text, _: parse_size(text)),
    ("nvidia.com/gpucores", "cores", _cores),
    ("nvidia.com/gpumem", "memory", lambda text, _: _bytes(_quantity(text) * MIB)),
    ("nvidia.com/gpumem-percentage", "memory", _percentage),
    ("volcano.sh/vgpu-cores", "cores", _cores),
    (
        "volcano.sh/vgpu-memory",
        "memory",
        lambda text, c: _bytes(_quantity(text) * MIB * c.settings.volcano_memory_factor),
    ),
    ("volcano.sh/vgpu-memory-percentage", "memory", _percentage),
    ("volcano.sh/gpu-core.percentage", "cores", _xgpu_cores),
    (
        "volcano.sh/gpu-mem.128Mi",
        "memory",
        lambda text, c: _bytes(_quantity(text) * BLOCK / c.cards),
    ),
    ("nvidia.com/gpu", "memory", _fraction_of_a_card),
)
VARIABLES: Sequence[tuple[str, str, Reader]] = (
    ("CUDA_DEVICE_SM_LIMIT", "cores", _cores),
    ("CUDA_DEVICE_MEMORY_LIMIT", "memory", _size),
    ("MTHREADS_QOS_MEMORY_LIMIT", "memory", _sgpu_size),
)
# Understood, but nothing enforces them.
WEIGHTS_AND_PRIORITIES = (
    f"{OURS}weight",
    f"{OURS}priority",
    "nvidia.com/priority",
    "CUDA_TASK_PRIORITY",
    "MTHREADS_QOS_COMPUTING_POWER_WEIGHT",
)


class _Reading:
    def __init__(self, context: _Context) -> None:
        self.context, self.wishes = context, Wishes()

    def first(
        self, table: Sequence[tuple[str, str, Reader]], given: Mapping[str, str], suffix: str = ""
    ) -> dict[str, Any]:
        """An unreadable spelling still wins, as None, so that the operator's default applies."""
        found: dict[str, Any] = {}
        for key, limit, reader in table:
            if (text := given.get(key + suffix)) is None:
                continue
            try:
                if (value := reader(text, self.context)) is not None:
                    found.setdefault(limit, value)
            except ValueError as error:
                self.wishes.problems.append(f"{key}{suffix}: {error}")
                found.setdefault(limit, None)
        return found

    def opt_outs(self, environment: Mapping[str, str]) -> dict[str, Any]:
        policy = environment.get("GPU_CORE_UTILIZATION_POLICY", "").strip().lower()
        if policy not in ("", "default", "force", "disable"):
            self.wishes.problems.append(
                "GPU_CORE_UTILIZATION_POLICY: write force, default or disable"
            )
        if environment.get("CUDA_DISABLE_CONTROL", "").strip().lower() not in ("", "0", "false"):
            key, lifted = "CUDA_DISABLE_CONTROL", {"cores": 100, "memory": parse_size("100%")}
        elif policy == "disable":
            key, lifted = "GPU_CORE_UTILIZATION_POLICY=disable", {"cores": 100}
        else:
            return {}
        if self.context.settings.allow_opt_out:
            return lifted
        self.wishes.ignored.append(f"{key} counts only with containers.allow_opt_out")
        return {}


def read_wishes(
    labels: Mapping[str, str], environment: Mapping[str, str], settings: DialectSettings
) -> Wishes:
    """Labels beat variables, which an image may have brought with it."""
    reading = _Reading(_Context(settings, labels))
    wishes = reading.wishes
    above_variables = reading.first(LABELS, labels) | reading.opt_outs(environment)
    wishes.limits = Limits(**reading.first(VARIABLES, environment) | above_variables)
    for number in sorted({m[2] for m in map(_FOR_ONE_CARD.fullmatch, environment) if m}):
        own = reading.first(VARIABLES[:2], environment, f"_{number}")
        wishes.by_card[int(number)] = Limits(
            **{k: own[k] for k in own.keys() - above_variables.keys()}
        )
    known = {*(key for key, *_ in LABELS), *WEIGHTS_AND_PRIORITIES}
    for key in labels:
        if key.startswith(OURS) and key not in known:
            wishes.problems.append(f"{key[:60]}: unknown label; write {OURS}cores or {OURS}memory")
    for key in WEIGHTS_AND_PRIORITIES:
        if key in labels or key in environment:
            wishes.ignored.append(f"{key} has no effect: weights and priorities are not enforced")
    return wishes
