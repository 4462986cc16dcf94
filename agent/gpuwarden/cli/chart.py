"""A terminal chart of a share against its target."""

from collections.abc import Sequence

from rich.text import Text

BLOCKS = " ▁▂▃▄▅▆▇█"
AXIS_WIDTH = 6


def bar_cell(value: float, target: float, floor: float, row_span: float, colour: str) -> Text:
    eighths = round(min(max((value - floor) / row_span, 0), 1) * 8)
    if eighths == 0 and floor < target <= floor + row_span:
        return Text("╌", style="bold")
    return Text(BLOCKS[eighths], style=colour)


def chart(points: Sequence[tuple[float, float]], width: int, rows: int, colour: str) -> Text:
    """Bars for the latest (measured, target) percentages, and the target where they miss it."""
    shown, row_span = points[-max(width - AXIS_WIDTH, 1) :], 100 / rows
    lines = []
    for row in reversed(range(rows)):
        floor = row * row_span
        is_target = bool(shown) and floor < shown[-1][1] <= floor + row_span
        line = Text()
        axis = f"{floor + row_span:3.0f} {'▶' if is_target else '│'} "
        line.append(axis, style="bold" if is_target else "dim")
        for value, target in shown:
            line.append_text(bar_cell(value, target, floor, row_span, colour))
        lines.append(line)
    return Text("\n", no_wrap=True).join(lines)
