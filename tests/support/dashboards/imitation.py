"""Stands in for Grafana: expands the shipped queries as it would, and asks a real InfluxDB."""

import re
from dataclasses import dataclass
from urllib.parse import quote

from dashboards.shipped import DASHBOARDS, titled
from servers import InfluxDb

INTERVAL = "2s"
THRESHOLDS = {
    "gt": lambda value, bound: value > bound,
    "lt": lambda value, bound: value < bound,
    "outside_range": lambda value, low, high: not low <= value <= high,
}


def as_regex(values: list[str]) -> str:
    """The `regex` format of @grafana/scenes."""
    escaped = [re.sub(r"[\\^$*+?.()|[\]{}/]", r"\\\g<0>", value) for value in values]
    return escaped[0] if len(escaped) == 1 else f"({'|'.join(escaped)})"


def with_time(influxql: str, start: float, end: float) -> str:
    time_filter = f"time >= {int(start * 1000)}ms and time <= {int(end * 1000)}ms"
    return influxql.replace("$timeFilter", time_filter).replace("$__interval", INTERVAL)


def column(series: dict, name: str | None = None) -> list:
    """The values that are not null, by default of the first column after the time."""
    index = series["columns"].index(name) if name else 1
    return [row[index] for row in series["values"] if row[index] is not None]


class Page:
    """A dashboard open on a time range. A variable that is not `chosen` takes its default."""

    def __init__(
        self, database: InfluxDb, name: str, start: float, end: float, **chosen: list[str]
    ) -> None:
        self.dashboard = DASHBOARDS[name]
        self.options: dict[str, list[str]] = {}
        self._database, self._range = database, (start, end)
        self._patterns: dict[str, str] = {}
        for variable in self.dashboard["templating"]["list"]:
            if variable["type"] == "query":
                self._load(variable, chosen.get(variable["name"]))

    def ask(self, influxql: str) -> list[dict]:
        timed = with_time(influxql, *self._range)
        expanded = re.sub(r"\$\{(\w+):regex\}", lambda match: self._patterns[match[1]], timed)
        expanded = re.sub(r"\$\{(\w+):percentencode\}", self._percent_encoded, expanded)
        return self._database.query(expanded)

    def panel(self, title: str, target: int = 0) -> list[dict]:
        return self.ask(titled(self.dashboard, title)["targets"][target]["query"])

    def marks(self, name: str) -> list[dict]:
        [layer] = (each for each in self.dashboard["annotations"]["list"] if each["name"] == name)
        return rows(self.ask(layer["target"]["query"]))

    def _percent_encoded(self, match: re.Match) -> str:
        """Exact for All's own value, which is all that the queries compare it with."""
        return quote(self._patterns[match[1]], safe="")

    def _load(self, variable: dict, chosen: list[str] | None) -> None:
        name = variable["name"]
        self.options[name] = sorted({row["value"] for row in rows(self.ask(variable["query"]))})
        if chosen:
            assert set(chosen) <= set(self.options[name])
            assert len(chosen) == 1 or variable["multi"]
            self._patterns[name] = as_regex(chosen)
        elif variable.get("includeAll"):
            self._patterns[name] = variable.get("allValue") or as_regex(self.options[name])
        else:
            self._patterns[name] = as_regex(self.options[name][:1])


def rows(answer: list[dict]) -> list[dict]:
    return [
        series.get("tags", {}) | dict(zip(series["columns"], values, strict=True))
        for series in answer
        for values in series["values"]
    ]


@dataclass
class Instance:
    labels: dict[str, str]
    value: float
    firing: bool


def evaluate(database: InfluxDb, rule: dict, now: float) -> list[Instance]:
    """One evaluation of a rule, which leaves out the wait that its `for` adds."""
    steps = {step["refId"]: step for step in rule["data"]}
    threshold = steps[rule["condition"]]["model"]
    reduction = steps[threshold["expression"]]["model"]
    source = steps[reduction["expression"]]
    assert (reduction["reducer"], reduction["settings"]) == ("last", {"mode": "dropNN"})
    [condition] = threshold["conditions"]
    passes, bounds = THRESHOLDS[condition["evaluator"]["type"]], condition["evaluator"]["params"]
    start, end = (now - source["relativeTimeRange"][edge] for edge in ("from", "to"))
    answer = database.query(with_time(source["model"]["query"], start, end))
    last = [(series["tags"], column(series)[-1]) for series in answer if column(series)]
    return [Instance(labels, value, passes(value, *bounds)) for labels, value in last]
