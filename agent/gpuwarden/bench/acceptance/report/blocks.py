"""The parts of a report, in no format yet. All of their text is plain."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple


class Cell(NamedTuple):
    text: str
    spread: str = ""
    style: str = ""  # number, good or bad


@dataclass(frozen=True)
class Heading:
    level: int
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str
    style: str = ""  # note, warning, good or bad


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]


@dataclass(frozen=True)
class Plot:
    file: str
    title: str
    svg: str


Block = Heading | Paragraph | Table | Plot
