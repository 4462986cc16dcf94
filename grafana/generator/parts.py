"""Builders for the pieces of Grafana's dashboard JSON. They know nothing of our metrics."""

from typing import Any

Json = dict[str, Any]

SOURCE = {"type": "influxdb", "uid": "${datasource}"}
GRID_COLUMNS = 24
# Points jitter across narrow buckets. A longer gap than this is real, and is shown.
BRIDGED_GAP_MS = 30_000


def query(influxql: str, legend: str | None = None) -> Json:
    """With a legend it gives time series, and without one a table."""
    form = {"resultFormat": "time_series", "alias": legend} if legend else {"resultFormat": "table"}
    return {"rawQuery": True, **form, "query": influxql}


def override(matcher: str, subject: str, settings: Json) -> Json:
    return {
        "matcher": {"id": matcher, "options": subject},
        "properties": [{"id": key, "value": value} for key, value in settings.items()],
    }


def colours(base: str, *steps: tuple[float, str]) -> Json:
    listed = [{"value": value, "color": colour} for value, colour in [(None, base), *steps]]
    return {"mode": "absolute", "steps": listed}


def _panel(
    kind: str,
    title: str,
    description: str,
    size: tuple[int, int],
    queries: list[Json],
    options: Json,
    defaults: Json,
    overrides: list[Json],
) -> Json:
    return {
        "title": title,
        "description": description,
        "type": kind,
        "gridPos": {"w": size[0], "h": size[1]},
        "datasource": SOURCE,
        "targets": [{"refId": chr(ord("A") + n), **each} for n, each in enumerate(queries)],
        "options": options,
        "fieldConfig": {"defaults": defaults, "overrides": overrides},
    }


def _legend(shown: bool) -> Json:
    return {"showLegend": shown, "displayMode": "list", "placement": "bottom", "calcs": []}


def chart(
    title: str,
    description: str,
    unit: str,
    values: Json,
    limits: Json | None = None,
    size: tuple[int, int] = (8, 7),
    bars: bool = False,
    dots: bool = False,
    **defaults: Any,
) -> Json:
    """`values` are drawn in colour, and any `limits` as dashed steps."""
    custom: Json = {"spanNulls": BRIDGED_GAP_MS, "lineWidth": 2, "axisSoftMin": 0}
    if bars:
        custom = {"drawStyle": "bars", "fillOpacity": 80, "stacking": {"mode": "normal"}}
    if dots:
        custom = {"drawStyle": "points", "pointSize": 6, "axisSoftMin": 0}
    dashed = {
        "color": {"mode": "fixed", "fixedColor": "text"},
        "custom.lineStyle": {"fill": "dash", "dash": [8, 6]},
        "custom.lineWidth": 1,
        "custom.lineInterpolation": "stepAfter",
        "custom.hideFrom": {"legend": True, "tooltip": False, "viz": False},
    }
    return _panel(
        "timeseries",
        title,
        description,
        size,
        [values, limits] if limits else [values],
        {"legend": _legend(True), "tooltip": {"mode": "multi", "sort": "desc"}},
        {"unit": unit, "custom": custom, **defaults},
        [override("byFrameRefID", "B", dashed)] if limits else [],
    )


def total(title: str, description: str, unit: str, value: Json, alarming: bool = False) -> Json:
    options = {
        "reduceOptions": {"calcs": ["lastNotNull"]},
        "textMode": "value",
        "colorMode": "value",
        "graphMode": "none",
    }
    thresholds = colours("green", (1, "red")) if alarming else colours("text")
    defaults = {"unit": unit, "thresholds": thresholds}
    return _panel("stat", title, description, (6, 3), [value], options, defaults, [])


def timeline(
    title: str, description: str, states: Json, size: tuple[int, int], mappings: list[Json]
) -> Json:
    options = {"mergeValues": True, "showValue": "auto", "legend": _legend(False)}
    defaults = {"color": {"mode": "fixed", "fixedColor": "gray"}, "mappings": mappings}
    return _panel("state-timeline", title, description, size, [states], options, defaults, [])


def table(
    title: str,
    description: str,
    rows: Json,
    size: tuple[int, int],
    columns: dict[str, Json],
    descending_by: str | None = None,
) -> Json:
    """`columns` gives their order and settings. Time is hidden unless it is among them."""
    options: Json = {"showHeader": True}
    if descending_by:
        options["sortBy"] = [{"displayName": descending_by, "desc": True}]
    overrides = [override("byName", name, wanted) for name, wanted in columns.items() if wanted]
    arrangement = {
        "indexByName": {name: n for n, name in enumerate(columns)},
        "excludeByName": {"Time": "Time" not in columns},
    }
    panel = _panel("table", title, description, size, [rows], options, {}, overrides)
    return panel | {"transformations": [{"id": "organize", "options": arrangement}]}


def heading(title: str) -> Json:
    size = {"w": GRID_COLUMNS, "h": 1}
    return {"title": title, "type": "row", "gridPos": size, "collapsed": False, "panels": []}


def variable(name: str, label: str, influxql: str, **options: Any) -> Json:
    on_time_range_change, natural_order = 2, 7
    return {
        "name": name,
        "label": label,
        "type": "query",
        "datasource": SOURCE,
        "query": influxql,
        "refresh": on_time_range_change,
        "sort": natural_order,
        **options,
    }


def annotation(name: str, colour: str, influxql: str, text: str, tags: str) -> Json:
    target = {"refId": "Anno", "fromAnnotations": True, "textColumn": text, "tagsColumn": tags}
    return {
        "name": name,
        "enable": True,
        "iconColor": colour,
        "datasource": SOURCE,
        "target": {**target, "query": influxql},
    }


def laid_out(panels: list[Json]) -> list[Json]:
    """Number the panels, and flow them from left to right."""
    placed, x, y, bottom = [], 0, 0, 0
    for number, panel in enumerate(panels, 1):
        size = panel["gridPos"]
        if x + size["w"] > GRID_COLUMNS:
            x, y = 0, bottom
        placed.append({"id": number, **panel, "gridPos": {"x": x, "y": y, **size}})
        x, bottom = x + size["w"], max(bottom, y + size["h"])
    return placed
