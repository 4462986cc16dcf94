"""Limits as users of gpuwarden, HAMi, Volcano, xGPU and sGPU already write them on containers."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import islice
from typing import Annotated, Any

from pydantic import Field

from gpuwarden.discovery.spelling import LONGEST_KEY, Speller
from gpuwarden.model.entitlement import Policy, Priority
from gpuwarden.model.keys import KEYS, TENANTS_KEYS
from gpuwarden.model.limits import Limits
from gpuwarden.model.units import (
    Form,
    Size,
    check_ceiling,
    check_request,
    parse_bytes,
    parse_cores,
    parse_size,
    parse_weight,
)
from gpuwarden.model.validation import StrictModel
from gpuwarden.text import MIB

OURS = "gpuwarden.io/"
GIB = 1024 * MIB
BLOCK = 128 * MIB
MOST_SPELT = 1000  # labels, and variables, so that a flood of them cannot hold up the loop
SGPU_SIZES = (512 * MIB, *(count * GIB for count in (1, 2, 4, 8, 16, 32, 48, 64, 80)))
_QUANTITY = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,6})?)(k|Ki)?")
_FOR_ONE_CARD = re.compile(r"(CUDA_DEVICE_(?:SM|MEMORY)_LIMIT)_([0-9]{1,4})")
_ZERO = re.compile(r"0+(\.0*)?\s*([kmgt]i?b?|%)?", re.IGNORECASE)


class DialectSettings(StrictModel):
    allow_opt_out: bool = False
    allow_high_priority: bool = True
    elastic_hami_shares: bool = True
    round_sgpu_memory: bool = False
    hami_memory_factor: Annotated[int, Field(ge=1, le=1024)] = 1
    volcano_memory_factor: Annotated[int, Field(ge=1, le=1024)] = 1


@dataclass
class Requested:
    """What a container asks for. Whatever cannot be read is a problem, and sets nothing."""

    limits: Limits = Limits()
    by_card: dict[int, Limits] = field(default_factory=dict)  # by the container's own numbering
    problems: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    misspelt: list[str] = field(default_factory=list)  # guesses, on which nothing else may rest
    unreadable: set[str] = field(default_factory=set)  # the limits that the problems are about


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
    return parse_bytes(int(text)) if re.fullmatch("[0-9]{1,20}", text.strip()) else parse_size(text)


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


def _ours(form: Form) -> Reader:
    return lambda text, _: form.parse(text.strip().lower() if form.choices else text)


def _hami_priority(text: str, _: _Context) -> Priority:
    if text.strip() not in ("0", "1"):
        raise ValueError(f"{text[:40]!r} is not a priority; write 0 for high, or 1 for normal")
    return Priority.HIGH if text.strip() == "0" else Priority.NORMAL


# Of several spellings of one limit, the first here that is given wins.
LABELS: Sequence[tuple[str, str, Reader]] = (
    *((OURS + name, name, _ours(KEYS[name].form)) for name in TENANTS_KEYS),
    ("nvidia.com/priority", "priority", _hami_priority),
    ("nvidia.com/gpucores", "cores", _cores),
    (
        "nvidia.com/gpumem",
        "memory",
        lambda text, c: _bytes(_quantity(text) * MIB * c.settings.hami_memory_factor),
    ),
    ("nvidia.com/gpumem-percentage", "memory", _percentage),
    ("volcano.sh/vgpu-cores", "cores", _cores),
    ("volcano.sh/vgpu-memory-percentage", "memory", _percentage),  # First, unlike HAMi's.
    (
        "volcano.sh/vgpu-memory",
        "memory",
        lambda text, c: _bytes(_quantity(text) * MIB * c.settings.volcano_memory_factor),
    ),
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
    ("MTHREADS_QOS_COMPUTING_POWER_WEIGHT", "weight", lambda text, _: parse_weight(text)),
    ("CUDA_TASK_PRIORITY", "priority", _hami_priority),
)
# Where these come from, a share is a cap only while others want the card.
ELASTIC_SHARES = ("nvidia.com/gpucores", "volcano.sh/vgpu-cores", "CUDA_DEVICE_SM_LIMIT")
HAMI_POLICY = "GPU_CORE_UTILIZATION_POLICY"

_LABEL_KEYS = tuple(key for key, *_ in LABELS)
_VARIABLE_KEYS = (*(key for key, *_ in VARIABLES), HAMI_POLICY)
# Real names lie all around nvidia.com/gpu, such as nvidia.com/pgpu and nvidia.com/vgpu.
_SPELLER = Speller(key for key in (*_LABEL_KEYS, *_VARIABLE_KEYS) if key != "nvidia.com/gpu")
_LOOK_ALIKES = ("nvidia.com/gpu.memory",)  # NVIDIA's own, for the size of a node's cards
_CARD_NUMBER = re.compile(r"(.*?)_?([0-9]{1,4})")


def label_meant_by(key: str) -> str | None:
    """The label or variable that a label which sets nothing is close to."""
    if key in _LABEL_KEYS or key in _LOOK_ALIKES:
        return None
    stem, _, container = key.rpartition(".")  # A pod's can end in a container's name.
    if (likely := _SPELLER.likely(stem)) and likely.startswith(OURS):
        return f"{likely}.{container}"
    return _SPELLER.likely(key)


def _variable_meant_by(key: str) -> str | None:
    if key in _VARIABLE_KEYS or _FOR_ONE_CARD.fullmatch(key):
        return None
    if numbered := _CARD_NUMBER.fullmatch(key[:LONGEST_KEY]):
        likely = f"{_SPELLER.likely(numbered[1])}_{numbered[2]}"
        if _FOR_ONE_CARD.fullmatch(likely):
            return likely
    meant = _SPELLER.likely(key)
    # A program may well have an NVIDIA_GPU_MEMORY of its own.
    return meant if meant and (meant == key or meant.startswith(OURS) or "/" not in meant) else None


def _near_misses(labels: Mapping[str, str], environment: Mapping[str, str]) -> Iterator[str]:
    others = (key for key in labels if not key.startswith(OURS))  # Those are problems already.
    for noun, keys, guess in (
        ("label", others, label_meant_by),
        ("variable", environment, _variable_meant_by),
    ):
        for key in islice(keys, MOST_SPELT):
            if (meant := guess(key)) and meant not in (labels if "/" in meant else environment):
                kind = "label" if "/" in meant else "variable"
                advice = f"did you mean the {kind} {meant[:LONGEST_KEY]}?"
                yield f"the {noun} {key[:LONGEST_KEY]} sets no limit; {advice}"


Found = dict[str, tuple[str, Any]]
"""For each limit, the spelling that gave it and its value."""


class _Reading:
    def __init__(self, context: _Context, environment: Mapping[str, str]) -> None:
        self.context, self.environment, self.requested = context, environment, Requested()
        self.hami_policy = environment.get(HAMI_POLICY, "").strip().lower() or "default"
        if self.hami_policy not in ("default", "force", "disable"):
            self.requested.problems.append(f"{HAMI_POLICY}: write force, default or disable")

    def first(
        self, table: Sequence[tuple[str, str, Reader]], given: Mapping[str, str], suffix: str = ""
    ) -> Found:
        """An unreadable spelling still wins, as None, so that the operator's default applies."""
        found: Found = {}
        for key, limit, reader in table:
            if (text := given.get(key + suffix)) is None:
                continue
            try:
                value = reader(text, self.context)
            except ValueError as error:
                self.requested.problems.append(f"{key}{suffix}: {error}")
                self.requested.unreadable.add(limit)
                found.setdefault(limit, (key, None))
                continue
            if value is not None and self._is_allowed(key, value):
                found.setdefault(limit, (key, value))
        return found

    def opt_outs(self) -> Found:
        disable = self.environment.get("CUDA_DISABLE_CONTROL", "").strip().lower()
        if disable not in ("", "0", "false"):
            key, lifted = "CUDA_DISABLE_CONTROL", {"cores": 100, "memory": parse_size("100%")}
        elif self.hami_policy == "disable":
            key, lifted = f"{HAMI_POLICY}=disable", {"cores": 100}
        else:
            return {}
        if self.context.settings.allow_opt_out:
            return {limit: (key, value) for limit, value in lifted.items()}
        self.requested.ignored.append(f"{key} counts only with containers.allow_opt_out")
        return {}

    def implied_policy(self, found: Found) -> Found:
        key, cores = found.get("cores", ("", None))
        if self.hami_policy == "force":
            return {"policy": (HAMI_POLICY, Policy.STRICT)}
        lends = self.hami_policy == "default" and self.context.settings.elastic_hami_shares
        if lends and key in ELASTIC_SHARES and cores not in (None, 100):
            return {"policy": (key, Policy.ELASTIC)}
        return {}

    def limits(self, found: Found) -> Limits:
        values = {limit: value for limit, (_, value) in found.items()}
        try:
            check_ceiling(values.get("cores"), values.get("ceiling"))
        except ValueError as error:
            self.requested.problems.append(f"{OURS}ceiling: {error}")
            del values["ceiling"]
        try:
            check_request(values.get("memory_request"), values.get("memory"))
        except ValueError as error:
            self.requested.problems.append(f"{OURS}memory_request: {error}")
            del values["memory_request"]
        return Limits(**values)

    def _is_allowed(self, key: str, value: object) -> bool:
        settings = self.context.settings
        if value is Policy.OFF and not settings.allow_opt_out:
            self.requested.ignored.append(f"{key}=off counts only with containers.allow_opt_out")
        elif value is Priority.HIGH and not settings.allow_high_priority:
            self.requested.ignored.append(
                f"{key} asks for high priority, which needs containers.allow_high_priority"
            )
        else:
            return True
        return False


def read_requested(
    labels: Mapping[str, str], environment: Mapping[str, str], settings: DialectSettings
) -> Requested:
    """Labels beat variables, which an image may have brought with it."""
    reading = _Reading(_Context(settings, labels), environment)
    requested = reading.requested
    above_variables = reading.first(LABELS, labels) | reading.opt_outs()
    found = reading.first(VARIABLES, environment) | above_variables
    requested.limits = reading.limits(reading.implied_policy(found) | found)
    for number in sorted({m[2] for m in map(_FOR_ONE_CARD.fullmatch, environment) if m}):
        own = reading.first(VARIABLES[:2], environment, f"_{number}")
        own = {limit: own[limit] for limit in own.keys() - above_variables.keys()}
        if "cores" in own and "policy" not in found:
            own |= reading.implied_policy(own)
        requested.by_card[int(number)] = reading.limits(own)
    ours = [key for key in _LABEL_KEYS if key.startswith(OURS)]
    names = ", ".join(known.removeprefix(OURS) for known in ours)
    unknown = (key for key in labels if key.startswith(OURS) and key not in ours)
    for key in islice(unknown, MOST_SPELT):
        meant = _SPELLER.likely(key)
        advice = f"write {meant}" if meant else f"after {OURS} write one of {names}"
        requested.problems.append(f"{key[:60]}: unknown label; {advice}")
    requested.misspelt += _near_misses(labels, environment)
    return requested
