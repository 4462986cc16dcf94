"""The files in grafana/, parsed."""

import json

import yaml

from checkout import CHECKOUT

FOLDER = CHECKOUT / "grafana"


def read_yaml(path: str) -> dict:
    return yaml.safe_load((FOLDER / path).read_text())


DASHBOARDS = {
    name: json.loads((FOLDER / "dashboards" / f"{name}.json").read_text())
    for name in ("fleet", "node", "tenant")
}
RULES = {
    rule["uid"].removeprefix("gpuwarden-"): rule
    for group in read_yaml("provisioning/alerting/gpuwarden.yaml")["groups"]
    for rule in group["rules"]
}
ALERTS_FILE = FOLDER / "prometheus/alerts.yaml"
ALERTS = {
    rule["alert"]: rule
    for group in yaml.safe_load(ALERTS_FILE.read_text())["groups"]
    for rule in group["rules"]
}


def panels(dashboard: dict) -> list[dict]:
    return [panel for panel in dashboard["panels"] if panel["type"] != "row"]


def titled(dashboard: dict, title: str) -> dict:
    [panel] = (panel for panel in panels(dashboard) if panel["title"] == title)
    return panel
