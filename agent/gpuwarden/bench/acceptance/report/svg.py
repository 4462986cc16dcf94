"""Two kinds of chart, as SVG that stands alone and reads on a light or a dark page."""

import math
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from gpuwarden.bench.series import Point

WIDTH, TOP = 760, 64
INK, FAINT, GRID = "#1f2328", "#59636e", "#e4e7eb"
LABEL_HEIGHT, BAR_PITCH, CHARACTER_WIDTH = 16, 26, 7.5
DASHED = f'stroke="{INK}" stroke-dasharray="5 4"'


class Line(NamedTuple):
    name: str
    colour: str
    points: Sequence[Point]
    bold: bool = False


class Bar(NamedTuple):
    name: str
    colour: str
    label: str
    value: float
    low: float
    high: float


def text(
    x: float, y: float, words: str, anchor: str = "start", fill: str = FAINT, more: str = ""
) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{fill}" {more}>{escape(words)}</text>'


def rule(x1: float, y1: float, x2: float, y2: float, style: str = f'stroke="{GRID}"') -> str:
    return f'<line x1="{x1:.1f}" y1="{y1:.1f}" x2="{x2:.1f}" y2="{y2:.1f}" {style}/>'


def ticks(most: float) -> list[float]:
    """About six round values from 0, the last at or beyond `most`."""
    most = most or 1
    power = 10 ** math.floor(math.log10(most / 6))
    step = next(power * each for each in (1, 2, 5, 10) if power * each >= most / 6)
    return [round(step * count, 9) for count in range(math.ceil(most / step - 1e-9) + 1)]


def frame(title: str, note: str, height: float, parts: Sequence[str]) -> str:
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height:.0f}" '
        f'width="{WIDTH}" height="{height:.0f}" role="img" font-family="sans-serif" font-size="13">'
    )
    # It brings its own background, since it cannot know the page's.
    heading = [
        f"<title>{escape(title)}</title>",
        '<rect width="100%" height="100%" rx="6" fill="#ffffff"/>',
        text(16, 24, title, fill=INK, more='font-size="15" font-weight="bold"'),
        text(16, 43, note, more='font-size="12"'),
    ]
    return "\n".join([opening, *heading, *parts, "</svg>", ""])


def spaced(wanted: Sequence[float], lowest: float) -> list[float]:
    """Move ascending heights apart, so that their labels do not overlap."""
    heights: list[float] = []
    for height in wanted:
        heights.append(max(height, heights[-1] + LABEL_HEIGHT) if heights else height)
    for index in reversed(range(len(heights))):
        lowest = heights[index] = min(heights[index], lowest)
        lowest -= LABEL_HEIGHT
    return heights


def line_chart(title: str, note: str, lines: Sequence[Line], end: float, target: float) -> str:
    margin = 40 + CHARACTER_WIDTH * max(10, *(len(line.name) for line in lines))
    left, right, bottom = 64, WIDTH - margin, 330
    highest = max(100, *(share for line in lines for _, share in line.points)) + 4

    def x(seconds: float) -> float:
        return left + (right - left) * seconds / end

    def y(share: float) -> float:
        return bottom - (bottom - TOP) * share / highest

    parts = [
        text((left + right) / 2, bottom + 40, "Seconds since the load began", "middle"),
        text(-(TOP + bottom) / 2, 24, "Work, % of alone", "middle", more='transform="rotate(-90)"'),
    ]
    for share in (each for each in ticks(highest) if each <= highest):
        parts += [
            rule(left, y(share), right, y(share)),
            text(left - 8, y(share) + 4, f"{share:g}", "end"),
        ]
    parts += [text(x(at), bottom + 20, f"{at:g}", "middle") for at in ticks(end) if at <= end]
    parts.append(rule(left, y(target), right, y(target), DASHED))
    for line in sorted(lines, key=lambda line: line.bold):
        points = " ".join(f"{x(at):.1f},{y(share):.1f}" for at, share in line.points)
        stroke = f'stroke="{line.colour}" stroke-width="{3 if line.bold else 2}"'
        parts.append(f'<polyline points="{points}" fill="none" stroke-linejoin="round" {stroke}/>')
    goal = Line(f"target, {target:g}", INK, [(end, target)])
    labelled = sorted([*lines, goal], key=lambda line: -line.points[-1][1])
    heights = spaced([y(line.points[-1][1]) for line in labelled], bottom)
    for line, height in zip(labelled, heights, strict=True):
        key = DASHED if line is goal else f'stroke="{line.colour}" stroke-width="3"'
        parts.append(rule(right + 8, height, right + 22, height, key))
        parts.append(text(right + 27, height + 4, line.name, fill=INK))
    return frame(title, note, bottom + 54, parts)


def bar_chart(title: str, note: str, bars: Sequence[Bar], target: float | None = None) -> str:
    left = 24 + CHARACTER_WIDTH * max(12, *(len(bar.name) for bar in bars))
    right, bottom = WIDTH - 70, TOP + BAR_PITCH * len(bars)
    sizes = [each for bar in bars for each in (bar.low, bar.value, bar.high) if each < math.inf]
    most = max(*sizes, target or 0) or 1

    def x(value: float) -> float:
        return left + (right - left) * min(max(value, 0), most) / most

    parts = []
    for mark in (each for each in ticks(most) if each <= most):
        parts += [
            rule(x(mark), TOP - 4, x(mark), bottom),
            text(x(mark), bottom + 16, f"{mark:g}", "middle"),
        ]
    for index, bar in enumerate(bars):
        middle = TOP + BAR_PITCH * (index + 0.5)
        size = f'width="{x(bar.value) - left:.1f}" height="18"'
        parts += [
            text(left - 8, middle + 4, bar.name, "end", INK),
            f'<rect x="{left}" y="{middle - 9}" {size} fill="{bar.colour}" opacity="0.8"/>',
            rule(x(bar.low), middle, x(bar.high), middle, f'stroke="{INK}" stroke-width="1.5"'),
            text(WIDTH - 16, middle + 4, bar.label, "end", INK),
        ]
    if target:
        parts.append(rule(x(target), TOP - 2, x(target), bottom, DASHED))
        parts.append(text(x(target), TOP - 5, "target", "middle", more='font-size="11"'))
    return frame(title, note, bottom + 30, parts)
