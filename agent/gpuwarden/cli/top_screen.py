"""One frame of `gpuwarden top`."""

import time
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from rich.text import Text

from gpuwarden.cli.chart import bar_cell
from gpuwarden.text import MIB, printable

Document = dict[str, Any]
Point = tuple[float | None, float | None]

TEXT_WIDTH = 40
NAME_WIDTH = 20
ON_TARGET_POINTS = 3
NEARLY_FULL = 0.9
GIB = 1 << 30


def _number(value: float | None, unit: float = 1, digits: int = 0) -> str:
    return "?" if value is None else f"{value / unit:.{digits}f}"


def _fit(text: Text, width: int) -> Text:
    text.truncate(width, overflow="ellipsis", pad=True)
    return text


def _colour(usage: float, target: float | None) -> str:
    if target is None:
        return "blue"
    if abs(usage - target) <= ON_TARGET_POINTS:
        return "green"
    return "red" if usage > target else "cyan"


def _chart(points: Sequence[Point], width: int, rows: int) -> list[Text]:
    """From 0 to 100, newest on the right. The target runs through whatever the bars leave empty."""
    shown, span = points[-width:], 100 / rows
    lines = []
    for floor in (row * span for row in reversed(range(rows))):
        line = Text(" " * (width - len(shown)))
        for usage, target in shown:
            if usage is None:
                line.append(" " if floor else "?", style="dim")
            else:
                line.append_text(bar_cell(usage, target or 0, floor, span, _colour(usage, target)))
        lines.append(line)
    return lines


def _memory(use: Document) -> Text:
    used, cap = use["memory_bytes"], use["memory_limit_bytes"]
    text = Text(f"{_number(used, MIB)}{f' / {_number(cap, MIB)}' if cap else ''} MiB")
    if cap and used and used > NEARLY_FULL * cap:
        text.stylize("yellow")
    if use["memory_refusals"]:
        text.append(f", {use['memory_refusals']} refused", style="yellow")
    return text


def _swap(swap: Document) -> list[Text]:
    resident, swapped, unmovable = (
        _number(swap[f"{place}_bytes"], MIB) for place in ("resident", "swapped", "unmovable")
    )
    last = swap["last_wake_seconds"]
    return [
        Text.assemble(
            f"  {resident} resident, ",
            (f"{swapped} swapped", "magenta" if swap["swapped_bytes"] else ""),
        ),
        Text.assemble(
            (f"  {unmovable} unmovable", "yellow" if swap["obstacle"] else ""),
            "" if last is None else f", woke in {last:.3f} s",
        ),
    ]


def _state(tenant: Document, use: Document) -> Text:
    """One word. How a tenant is enforced matters little while it cannot run."""
    if tenant.get("waits_for"):
        return Text("waiting", "yellow")
    if (swap := use.get("swap")) and swap["swapped_bytes"]:
        return Text("swapped", "magenta")
    return Text(use["enforcement"].replace("none", ""))


def _absent(tenant: Document) -> str:
    wait = tenant.get("waits_for")
    return printable(tenant["name"]) + (f" (waiting for {wait})" if wait else "")


def _sharing(limits: Document) -> str:
    """Those that are set, short enough to fit beside the chart."""
    forms = {"policy": "{}", "priority": "{}", "weight": "weight {}", "ceiling": "≤ {} %"}
    return ", ".join(form.format(limits[key]) for key, form in forms.items() if limits[key])


class Screen:
    """With a height, it drops to one line a tenant when it must, and then leaves some out."""

    def __init__(self, node: Document, width: int, height: int | None) -> None:
        self._node, self._width, self._height = node, width, height
        history = node["history"]
        self._chart_width = max(width - TEXT_WIDTH - 1, 1)
        self._gpu_history = {series["gpu"]: series for series in history["gpus"]}
        self._tenant_history = {(s["id"], s["gpu"]): s for s in history["tenants"]}

    def render(self) -> Text:
        head, foot = self._head(), self._events()
        room = None if self._height is None else max(self._height - len(head) - len(foot), 1)
        body = self._body(tall=True)
        if room is not None and len(body) > room:
            body = self._body(tall=False)
        if room is not None and len(body) > room:
            more = f"and {len(body) - room + 1} more lines; `top --once` prints them all"
            body = [*body[: room - 1], Text(more, style="dim")]
        lines = [*head, *body, *foot]
        for line in lines:
            line.truncate(self._width, overflow="ellipsis")
            line.rstrip()
        return Text("\n", no_wrap=True).join(lines)

    def _head(self) -> list[Text]:
        title = Text.assemble(("gpuwarden", "bold"), f"  {time.strftime('%H:%M:%S')}")
        for flag, label in (("simulated", "simulated"), ("dry_run", "dry run")):
            if self._node[flag]:
                title.append(f"  {label}", style="yellow")
        seconds = self._chart_width * self._node["history"]["interval_seconds"]
        key = Text.assemble(
            f"last {seconds:g} s: ", ("under", "cyan"), " ", ("on", "green"), " ", ("over", "red")
        )
        title.append("  q quits" * bool(self._height), style="dim")
        lines = [Text.assemble(_fit(title, TEXT_WIDTH + 1), key, " target ╌")]
        if any(gpu.get("swap") for gpu in self._node["gpus"]):
            space = self._node["swap_space"]
            used, allowed = (_number(space[f"{k}_bytes"], GIB, 1) for k in ("used", "allowed"))
            lines.append(Text(f"swap space {used} / {allowed} GiB"))
        return lines

    def _body(self, *, tall: bool) -> list[Text]:
        lines = []
        for gpu in self._node["gpus"]:
            lines += [Text()] * tall + self._gpu(gpu, tall)
            for tenant in self._node["tenants"]:
                for use in tenant["gpus"]:
                    if use["index"] == gpu["index"]:
                        lines += [Text()] * tall + self._tenant(tenant, use, tall)
        if idle := [_absent(t) for t in self._node["tenants"] if not t["gpus"]]:
            lines.append(Text(f"Not on a GPU: {', '.join(idle)}", style="dim"))
        elif not self._node["tenants"]:
            lines.append(Text("No tenants. Start one with `gpuwarden run --cores 30 -- COMMAND`."))
        return lines

    def _beside(self, texts: list[Text], points: Sequence[Point]) -> list[Text]:
        chart = _chart(points, self._chart_width, len(texts))
        edge = Text("│", style="dim")
        return [
            Text.assemble(_fit(text, TEXT_WIDTH), edge, bars)
            for text, bars in zip(texts, chart, strict=True)
        ]

    def _gpu(self, gpu: Document, tall: bool) -> list[Text]:
        name = _fit(
            Text(printable(f"GPU {gpu['index']} {gpu['name'] or ''}"), "bold"), NAME_WIDTH + 2
        )
        texts = [Text.assemble(name, f"{_number(gpu['utilization']):>3} % busy")]
        if gpu["policy"] != "strict":
            texts[0].append(f" {gpu['policy']}")
        if tall:
            used, total = (_number(gpu[f"memory_{k}_bytes"], GIB, 1) for k in ("used", "total"))
            power, heat = (
                _number(gpu["vitals"][k]) for k in ("power_watts", "temperature_celsius")
            )
            texts.append(Text(f"{used} / {total} GiB  {power} W  {heat} °C"))
            if swap := gpu.get("swap"):
                out, fixed = (_number(swap[f"{k}_bytes"], GIB, 1) for k in ("swapped", "unmovable"))
                texts.append(Text(f"{out} GiB swapped, {fixed} unmovable"))
        usage = self._gpu_history.get(gpu["index"], {}).get("utilization_percent", [])
        problems = [Text(printable(problem), style="red") for problem in gpu["problems"]]
        return self._beside(texts, list(zip_longest(usage, ()))) + problems

    def _tenant(self, tenant: Document, use: Document, tall: bool) -> list[Text]:
        target = "-" if use["target"] is None else _number(use["target"])
        alarm = "red" if use["share_unmet"] else ""
        first = Text("  ") + _fit(Text(printable(tenant["name"]), "bold"), NAME_WIDTH - 1)
        first.append(f" {_number(use['usage']):>3} / {target:<2} %", style=alarm)
        texts = [Text.assemble(first, " ", _state(tenant, use))]
        if tall:
            texts += [
                Text("  ") + _memory(use),
                Text(f"  {printable(use['reason'])}", alarm or "dim"),
            ]
            if sharing := _sharing(use["limits"]):
                texts.insert(2, Text(f"  {sharing}"))
            if swap := use.get("swap"):
                texts[2:2] = _swap(swap)
        series = self._tenant_history.get((tenant["id"], use["index"]), {})
        points = zip(series.get("usage_percent", []), series.get("target_percent", []), strict=True)
        return self._beside(texts, list(points))

    def _events(self) -> list[Text]:
        lines = []
        for event in self._node["events"]:
            when = time.strftime("%H:%M:%S", time.localtime(event["time"]))
            who = f"{event['tenant']}: " if event["tenant"] else ""
            lines.append(Text.assemble((when, "dim"), " ", printable(who + event["message"])))
        return [Text(), *lines] if lines else []
