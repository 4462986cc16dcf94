"""One frame of `gpuwarden top`."""

import time
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.text import Text

from gpuwarden.cli.chart import bar_cell
from gpuwarden.cli.names import full_name
from gpuwarden.cli.top_view import Document, Row, View, owner_of
from gpuwarden.model.units import duration_in_words, total_memory
from gpuwarden.text import MIB, printable

Point = tuple[float | None, float | None]

TEXT_WIDTH = 60
NAME_WIDTH, OWNER_WIDTH = 16, 9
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
    used, cap = use["memory_bytes"], use.get("memory_limit_bytes")
    text = Text(f"{_number(used, MIB)}{f' / {_number(cap, MIB)}' if cap else ''} MiB")
    if cap and used and used > NEARLY_FULL * cap:
        text.stylize("yellow")
    if use.get("memory_refusals"):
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
    return Text((use.get("enforcement") or "").replace("none", ""))


def _columns(name: str, second: str, memory: str, idle: str) -> Text:
    return Text.assemble(
        "  ",
        _fit(Text(printable(name), "bold"), NAME_WIDTH),
        " ",
        _fit(Text(printable(second)), OWNER_WIDTH),
        f" {memory:>6} {idle:>4}",
    )


def _heading(name: str, memory: int | None, idle: str, usage: float | None, word: str) -> Text:
    figures = f" {_number(memory, MIB):>6} {idle:>4} {_number(usage):>3} % {word}"
    return Text.assemble(_fit(Text(printable(name), "bold"), NAME_WIDTH + OWNER_WIDTH + 3), figures)


def _idle(use: Document) -> str:
    """Blank while it works, and where the caller is not shown it."""
    return duration_in_words(seconds) if (seconds := use.get("idle_seconds") or 0) >= 1 else ""


def _totals(rows: list[Row]) -> Document:
    """One owner's, in the form of one use. They are idle for as long as all their tenants are."""
    usages = [use["usage"] for _, use in rows]
    return {
        "usage": None if None in usages else sum(usages),
        "memory_bytes": total_memory([use["memory_bytes"] for _, use in rows]),
        "idle_seconds": min(use.get("idle_seconds") or 0 for _, use in rows),
    }


def _absent(tenant: Document) -> str:
    wait = tenant.get("waits_for")
    return printable(full_name(tenant["name"], tenant)) + (f" (waiting for {wait})" if wait else "")


def _sharing(limits: Document) -> str:
    """Those that are set, short enough to fit beside the chart."""
    forms = {"policy": "{}", "priority": "{}", "weight": "weight {}", "ceiling": "≤ {} %"}
    return ", ".join(form.format(limits[key]) for key, form in forms.items() if limits.get(key))


class Screen:
    """With a height, it drops to one line a tenant when it must, and then scrolls."""

    def __init__(
        self, node: Document, width: int, height: int | None, view: View | None = None
    ) -> None:
        self._node, self._width, self._height = node, width, height
        self._view = view or View()
        self._rows = self._view.sorted([(t, use) for t in node["tenants"] for use in t["gpus"]])
        history = node["history"]
        self._chart_width = max(width - TEXT_WIDTH - 1, 1)
        self._gpu_history = {series["gpu"]: series for series in history["gpus"]}
        self._tenant_history = {(s["id"], s["gpu"]): s for s in history["tenants"]}

    def render(self) -> Text:
        head, events, body, keys = self._head(), self._events(), self._body(tall=True), Text()
        if self._height is not None:
            room = max(self._height - len(head) - len(events) - 1, 1)
            if len(body) > room:
                body = self._body(tall=False)
            shown = self._view.window(len(body), room)
            keys = Text(self._view.keys(), "reverse")
            if len(body) > room:
                keys.append(f"  {shown.start + 1}-{shown.stop} of {len(body)}")
            body = body[shown.start : shown.stop]
        lines = [*head, *body, keys, *events][: self._height]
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
        key.append(" target ╌")
        indent = max(min(TEXT_WIDTH + 1, self._width - key.cell_len), title.cell_len + 2)
        lines = [Text.assemble(_fit(title, indent), key)]
        if any(gpu.get("swap") for gpu in self._node["gpus"]):
            space = self._node["swap_space"]
            used, allowed = (_number(space[f"{k}_bytes"], GIB, 1) for k in ("used", "allowed"))
            lines.append(Text(f"swap space {used} / {allowed} GiB"))
        headings = _columns("TENANT", "GPU" if self._view.by_user else "OWNER", "MiB", "IDLE")
        return [*lines, Text(f"{headings.plain} USE / TARGET", "dim")]

    def _body(self, *, tall: bool) -> list[Text]:
        lines = []
        for heading, rows in self._by_user() if self._view.by_user else self._by_gpu(tall):
            lines += [Text()] * tall + heading
            for row in rows:
                lines += [Text()] * tall + self._tenant(*row, tall)
        if idle := [_absent(t) for t in self._node["tenants"] if not t["gpus"]]:
            lines.append(Text(f"Not on a GPU: {', '.join(idle)}", style="dim"))
        elif not self._node["tenants"]:
            lines.append(Text("No tenants. Start one with `gpuwarden run --cores 30 -- COMMAND`."))
        return lines

    def _by_gpu(self, tall: bool) -> Iterator[tuple[list[Text], list[Row]]]:
        for gpu in self._node["gpus"]:
            yield self._gpu(gpu, tall), [r for r in self._rows if r[1]["index"] == gpu["index"]]

    def _by_user(self) -> Iterator[tuple[list[Text], list[Row]]]:
        owned: dict[str, list[Row]] = {}
        for row in self._rows:
            owned.setdefault(owner_of(row[0]), []).append(row)
        totals: list[Row] = [({"name": name}, _totals(rows)) for name, rows in owned.items()]
        for owner, use in self._view.sorted(totals):
            rows = owned[owner["name"]]
            cards = len({each["index"] for _, each in rows})
            words = f"on {cards} GPU{'s' * (cards > 1)}"
            heading = _heading(owner["name"], use["memory_bytes"], _idle(use), use["usage"], words)
            yield self._beside([heading], ()), rows

    def _beside(self, texts: list[Text], points: Sequence[Point]) -> list[Text]:
        chart = _chart(points, self._chart_width, len(texts))
        edge = Text("│", style="dim")
        return [
            Text.assemble(_fit(text, TEXT_WIDTH), edge, bars)
            for text, bars in zip(texts, chart, strict=True)
        ]

    def _gpu(self, gpu: Document, tall: bool) -> list[Text]:
        name = f"GPU {gpu['index']} {gpu['name'] or ''}"
        texts = [_heading(name, gpu["memory_used_bytes"], "", gpu["utilization"], "busy")]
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
        target = "-" if use.get("target") is None else _number(use["target"])
        alarm = "red" if use.get("share_unmet") else ""
        second = str(use["index"]) if self._view.by_user else owner_of(tenant)
        first = _columns(tenant["name"], second, _number(use["memory_bytes"], MIB), _idle(use))
        first.append(f" {_number(use['usage']):>3} / {target:<2} %", style=alarm)
        texts = [Text.assemble(first, " ", _state(tenant, use))]
        if tall:
            texts += [
                Text("  ") + _memory(use),
                Text(f"  {printable(use.get('reason') or '')}", alarm or "dim"),
            ]
            if sharing := _sharing(use.get("limits") or {}):
                texts.insert(2, Text(f"  {sharing}"))
            if swap := use.get("swap"):
                texts[2:2] = _swap(swap)
        series = self._tenant_history.get((tenant["id"], use["index"]), {})
        points = zip_longest(series.get("usage_percent") or (), series.get("target_percent") or ())
        return self._beside(texts, list(points))

    def _events(self) -> list[Text]:
        lines = []
        for event in self._node["events"]:
            when = time.strftime("%H:%M:%S", time.localtime(event["time"]))
            who = f"{full_name(event['tenant'], event)}: " if event["tenant"] else ""
            lines.append(Text.assemble((when, "dim"), " ", printable(who + event["message"])))
        return lines
