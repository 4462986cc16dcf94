"""The dashboards against Grafana's own types."""

import copy

import pytest
from jsonschema import Draft7Validator

from dashboards import published
from dashboards.shipped import DASHBOARDS, panels


@pytest.fixture(scope="module")
def schemas():
    return published.schemas()


def overridden(override: dict) -> dict:
    """An override's settings, in the shape of a field's defaults."""
    field = {"custom": {}}
    for setting in override["properties"]:
        group, _, key = setting["id"].rpartition(".")
        (field[group] if group else field)[key] = setting["value"]
    return field


def faults(schemas: dict, dashboard: dict) -> list[str]:
    checks = [(schemas["dashboard"], dashboard)]
    for panel in panels(dashboard):
        kind, config = panel["type"], panel["fieldConfig"]
        checks.append((schemas["options"]["properties"][kind], panel["options"]))
        for field in [config["defaults"], *map(overridden, config["overrides"])]:
            checks.append((schemas["field"], field))
            checks.append((schemas["custom"]["properties"][kind], field.get("custom", {})))
            checks.append(({"enum": schemas["units"]}, field.get("unit", "none")))
    return [e.message for schema, part in checks for e in Draft7Validator(schema).iter_errors(part)]


@pytest.mark.parametrize("name", DASHBOARDS)
def test_a_dashboard_passes_grafanas_schema(schemas, name):
    assert faults(schemas, DASHBOARDS[name]) == []


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("refrsh", "5s"),
        ("templating.list.1.includeAl", True),
        ("annotations.list.0.enable", "yes"),
        ("panels.0.gridPos.width", 24),
        ("panels.0.options.legend.placement", "under"),
        ("panels.0.fieldConfig.defaults.unit", "percents"),
        ("panels.0.fieldConfig.defaults.custom.lineWidht", 2),
        ("panels.0.fieldConfig.overrides.0.properties.0.id", "colour"),
    ],
)
def test_a_wrong_key_or_value_fails(schemas, path, value):
    dashboard = part = copy.deepcopy(DASHBOARDS["tenant"])
    *steps, key = path.split(".")
    for step in steps:
        part = part[int(step) if step.isdigit() else step]
    part[key] = value
    assert faults(schemas, dashboard)
