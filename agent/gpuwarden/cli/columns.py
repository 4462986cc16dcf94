"""Tables of tenants. A name is never cut or folded, since it is what the next command needs."""

import os
import sys
from collections.abc import Collection, Iterator, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from gpuwarden.text import printable

GAP = "  "
LEAST_FOR_PROSE = 20
Row = Sequence[str]


def print_columns(
    console: Console, headings: Row, rows: Sequence[Row], words: Collection[str]
) -> None:
    """The first column holds names and the last may wrap. All but `words` are aligned right."""
    table = [[printable(cell) for cell in row] for row in (headings, *rows)]
    # A pipe has no width, and grep needs a tenant's figures on the line that names it.
    width = console.width if console.is_terminal or "COLUMNS" in os.environ else sys.maxsize
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    between = sum(widths[1:-1]) + len(GAP) * (len(widths) - 1)
    least = min(widths[-1], LEAST_FOR_PROSE)
    for_names = max(width - between - least, cell_len(headings[0]))
    widths[0] = max(size for row in table if (size := cell_len(row[0])) <= for_names)
    widths[-1] = min(widths[-1], max(width - between - widths[0], least))
    left = [heading in words for heading in headings]
    for row in table:
        for line in _lines(console, row, widths, left):
            console.print(line.rstrip(), style="bold" if row is table[0] else None, soft_wrap=True)


def _lines(console: Console, row: Row, widths: list[int], left: list[bool]) -> Iterator[str]:
    name, *middle, last = row
    if cell_len(name) > widths[0]:
        yield name
        name = ""
    for part in Text(last).wrap(console, widths[-1], overflow="fold"):
        cells = (name, *middle, part.plain)
        yield GAP.join(_pad(*each) for each in zip(cells, widths, left, strict=True))
        name, middle = "", [""] * len(middle)


def _pad(cell: str, width: int, is_left: bool) -> str:
    spaces = " " * (width - cell_len(cell))
    return cell + spaces if is_left else spaces + cell
