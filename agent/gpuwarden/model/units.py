"""Sizes and shares as users write them."""

import math
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from gpuwarden.text import MIB

_NUMBER = r"([0-9]{1,20}(?:\.[0-9]{1,20})?|\.[0-9]{1,20})"
_SIZE = re.compile(rf"{_NUMBER}\s*(?:([kmgt])i?b?|(b)|(%))", re.IGNORECASE | re.ASCII)
_CORES = re.compile(rf"{_NUMBER}\s*%?")
_IN_STEPS = re.compile(r"([0-9.]+%) in steps of (\w+)")
_DURATION = re.compile(rf"{_NUMBER}\s*([smhd])", re.ASCII)
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_POWERS = "bkmgt"
_EXAMPLES = "8Gi, 20000Mi, 25%, or 100% for no cap"
LARGEST_SIZE = 1 << 50
LIKELY_SIZES = (64 * MIB, 512 << 30)
LARGEST_WEIGHT = 99_999
LONGEST_SECONDS = 3600
LONGEST_DAYS = 3650


def _quoted(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 40 else text[:40] + "…"


@dataclass(frozen=True)
class Size:
    """Bytes, or a percentage of the card."""

    amount: Decimal
    is_percent: bool = False
    step: int = 1  # that a percentage is rounded down to

    def on_card(self, card_bytes: int | None) -> int | None:
        if not self.is_percent:
            return int(self.amount)
        if card_bytes is None:
            return None
        return max(int(card_bytes * self.amount / 100) // self.step, 1) * self.step

    def __str__(self) -> str:
        if self.is_percent:
            rounding = f" in steps of {Size(Decimal(self.step))}" if self.step > 1 else ""
            return f"{self.amount.normalize():f}%{rounding}"
        for unit, shift in (("Gi", 30), ("Mi", 20), ("Ki", 10)):
            if self.amount % (1 << shift) == 0:
                return f"{int(self.amount) >> shift}{unit}"
        return f"{self.amount}B"


def _with_units(number: Decimal) -> str:
    """Only the readings of a bare number that a GPU's memory could have."""
    readings = {f"{number:f}Mi": number * MIB, f"{number:f}Gi": number * 1024 * MIB}
    if number == int(number):
        readings[str(Size(Decimal(int(number))))] = number
    likely = [text for text, size in readings.items() if LIKELY_SIZES[0] <= size < LIKELY_SIZES[1]]
    if 1 <= number <= 100:
        likely.append(f"{number:f}%")
    return " or ".join(likely) or _EXAMPLES


def parse_bytes(count: int) -> Size:
    """For where a bare number is known to be bytes."""
    if not MIB <= count <= LARGEST_SIZE:
        advice = _with_units(Decimal(count)) if 0 < count < MIB else _EXAMPLES
        raise ValueError(
            f"{_quoted(count)} is in bytes, and not from 1Mi to 1024Ti; write {advice}"
        )
    return Size(Decimal(count))


def parse_size(value: object) -> Size:
    """Every unit is a power of 1024, as GPU users mean it."""
    if isinstance(value, Size):
        return value
    text = str(value).strip()
    if rounded := _IN_STEPS.fullmatch(text):
        return Size(parse_size(rounded[1]).amount, True, int(parse_size(rounded[2]).amount))
    if re.fullmatch(_NUMBER, text):
        raise ValueError(f"{_quoted(value)} has no unit; write {_with_units(Decimal(text))}")
    match = _SIZE.fullmatch(text)
    if match is None:
        raise ValueError(f"{_quoted(value)} is not a size; write {_EXAMPLES}")
    number = Decimal(match[1])
    if match[4]:
        if not 0 < number <= 100:
            raise ValueError(f"{_quoted(value)} must be over 0% and at most 100% of the card")
        return Size(number, is_percent=True)
    size = int(number * 1024 ** _POWERS.index((match[2] or "b").lower()))
    if not MIB <= size <= LARGEST_SIZE:
        raise ValueError(f"{_quoted(value)} must be from 1Mi to 1024Ti; write 100% for no cap")
    return Size(Decimal(size))


def _parse_amount(value: object) -> Size:
    """A percentage is refused, since it could be of the card or of the cap."""
    match = _SIZE.fullmatch(str(value).strip())
    if match is None or match[4]:
        raise ValueError(f"{_quoted(value)} is not a size with a unit, such as 32Gi")
    try:
        return parse_size(value)
    except ValueError:
        raise ValueError(f"{_quoted(value)} must be from 1Mi to 1024Ti, such as 32Gi") from None


def _percentage(value: object, noun: str) -> int:
    match = _CORES.fullmatch(str(value).strip())
    number = Decimal(match[1]) if match else None
    if number is None or number != int(number) or not 1 <= number <= 100:
        raise ValueError(
            f"{_quoted(value)} is not a {noun}; write a whole percentage from 1 to 100 (no limit)"
        )
    return int(number)


def parse_cores(value: object) -> int:
    return _percentage(value, "share")


def parse_ceiling(value: object) -> int:
    return _percentage(value, "ceiling")


def parse_weight(value: object) -> int:
    text = str(value).strip().removesuffix(".0")  # JSON does not tell 2 from 2.0.
    if not (re.fullmatch(r"[0-9]{1,20}", text) and 1 <= int(text) <= LARGEST_WEIGHT):
        raise ValueError(
            f"{_quoted(value)} is not a weight; write a whole number from 1 to {LARGEST_WEIGHT}"
        )
    return int(text)


def check_ceiling(cores: int | None, ceiling: int | None) -> None:
    """Cores of 100 are no limit rather than a guarantee, so they suit any ceiling."""
    if cores and ceiling and ceiling < cores < 100:
        raise ValueError(
            f"a ceiling of {ceiling} is below cores of {cores}; raise the ceiling, or lower cores"
        )


def check_request(request: Size | None, cap: Size | None) -> None:
    """A size and a percentage can be compared only on a card, where the cap wins."""
    if request and cap and request.is_percent == cap.is_percent and request.amount > cap.amount:
        raise ValueError(
            f"a memory_request of {request} is above the memory cap of {cap}; "
            "lower the request, or raise the cap"
        )


def _parse_switch(value: object) -> bool:
    if (text := str(value).strip().lower()) not in ("true", "false"):
        raise ValueError(f"{_quoted(value)} is not true or false")
    return text == "true"


def _parse_seconds(value: object) -> float:
    try:
        seconds = math.nan if isinstance(value, bool) else float(str(value))
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds <= LONGEST_SECONDS:
        raise ValueError(f"{_quoted(value)} is not a number from 0 to {LONGEST_SECONDS}")
    return seconds


def parse_duration(value: object) -> float:
    """In seconds. A bare number is refused, since 30 may well mean minutes."""
    match = _DURATION.fullmatch(str(value).strip())
    if match is None:
        raise ValueError(f"{_quoted(value)} is not a duration; write 90s, 30m, 2h or 1d")
    seconds = float(Decimal(match[1]) * _SECONDS_IN[match[2]])
    if not 1 <= seconds <= LONGEST_DAYS * _SECONDS_IN["d"]:
        raise ValueError(f"{_quoted(value)} must be from 1s to {LONGEST_DAYS}d")
    return seconds


def duration_in_words(seconds: float) -> str:
    """Rounded down, in the largest unit of which there are two."""
    unit = next((unit for unit in "dhm" if seconds >= 2 * _SECONDS_IN[unit]), "s")
    return f"{int(seconds // _SECONDS_IN[unit])}{unit}"


def _checked_duration(value: object) -> str:
    """Kept as it was written, so that it is shown and stored with its unit."""
    parse_duration(value)
    return "".join(str(value).split())


def _or_bytes(parse: Callable[[object], Size]) -> Callable[[object], Size]:
    def parse_either(value: object) -> Size:
        if isinstance(value, float) and value.is_integer():  # JSON does not tell 2 from 2.0.
            value = int(value)
        return parse_bytes(value) if type(value) is int else parse(value)

    return parse_either


def written(value: object) -> object:
    """As JSON gives it, and as its parser takes it back."""
    return str(value) if isinstance(value, Size | str) else value


@dataclass(frozen=True)
class Form:
    """How the value of a limit is written."""

    placeholder: str  # in a command's help
    parse: Callable[[object], Any]  # raises ValueError
    schema: dict[str, Any]  # of the plain spellings, for OpenAPI. The parser may take a few more.
    choices: tuple[str, ...] = ()  # from what allows a tenant least to what allows it most
    in_json: "Form | None" = None


def percentage(parse: Callable[[object], int]) -> Form:
    number = {"type": "integer", "minimum": 1, "maximum": 100}
    text = {"type": "string", "pattern": r"^(100|[1-9][0-9]?)%?$"}
    return Form("PERCENT", parse, {"anyOf": [number, text], "examples": [30, "30%"]})


def one_of(*choices: str) -> Form:
    def parse(value: object) -> str:
        if value not in choices:
            raise ValueError(f"{_quoted(value)} is not one of {', '.join(choices)}")
        return choices[choices.index(value)]

    return Form("|".join(choices), parse, {"type": "string", "enum": [*map(str, choices)]}, choices)


_SIZE_TEXT = {
    "type": "string",
    "pattern": r"^([0-9]{1,20}(\.[0-9]{1,20})?|\.[0-9]{1,20}) ?([kmgtKMGT][iI]?[bB]?|[bB]|%)$",
    "description": "From 1Mi to 1024Ti, or over 0% and up to 100% of the card",
    "examples": ["8Gi", "20000Mi", "25%"],
}
_BYTES = {"type": "integer", "minimum": MIB, "maximum": LARGEST_SIZE, "description": "Bytes"}
_AMOUNT_TEXT = {
    "type": "string",
    "pattern": r"^([0-9]{1,20}(\.[0-9]{1,20})?|\.[0-9]{1,20}) ?([kmgtKMGT][iI]?[bB]?|[bB])$",
    "description": "From 1Mi to 1024Ti",
    "examples": ["32Gi"],
}


def _size(parse: Callable[[object], Size], text: dict[str, Any]) -> Form:
    """The API gives sizes in bytes, and so takes them. Elsewhere a bare number may well be MiB."""
    in_json = Form("SIZE", _or_bytes(parse), {"anyOf": [text, _BYTES]})
    return Form("SIZE", parse, text, in_json=in_json)


SIZE = _size(parse_size, _SIZE_TEXT)
AMOUNT = _size(_parse_amount, _AMOUNT_TEXT)
SWITCH = Form("true|false", _parse_switch, {"type": "boolean"})
WEIGHT = Form("NUMBER", parse_weight, {"type": "integer", "minimum": 1, "maximum": LARGEST_WEIGHT})
SECONDS = Form(
    "SECONDS", _parse_seconds, {"type": "number", "minimum": 0, "maximum": LONGEST_SECONDS}
)
DURATION = Form(
    "DURATION",
    _checked_duration,
    {
        "type": "string",
        "pattern": r"^([0-9]+(\.[0-9]+)?|\.[0-9]+) ?[smhd]$",
        "description": f"From 1s to {LONGEST_DAYS}d",
        "examples": ["90s", "30m", "2h", "1d"],
    },
)


def total_memory(sizes: Collection[int | None]) -> int | None:
    """Unknown if any part is."""
    known = [size for size in sizes if size is not None]
    return sum(known) if len(known) == len(sizes) else None
