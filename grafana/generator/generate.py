"""Writes the dashboards' JSON: `python grafana/generator/generate.py [FOLDER]`."""

import json
import sys
from pathlib import Path

import panels
from parts import Json, annotation, laid_out, variable

from gpuwarden.model.kills import KILLS
from queries import chosen, chosen_or_absent, events, tag_values

WIDTH = 100
SEVERAL = {"multi": True, "includeAll": True, "current": {"text": "All", "value": "$__all"}}
ANY = {**SEVERAL, "allValue": ".*"}
# A job that is killed in its first second has events and no points.
SEEN = '"gpuwarden_tenant", "gpuwarden_event"'


def from_node_down(node_options: Json) -> list[Json]:
    on_gpu = f"{chosen('node')} AND {chosen_or_absent('gpu')}"
    owned = f"{on_gpu} AND {chosen('owner', 'namespace')}"
    return [
        variable("node", "Node", tag_values("node", '"gpuwarden_agent"'), **node_options),
        variable("gpu", "GPU", tag_values("gpu", '"gpuwarden_gpu"', chosen("node")), **ANY),
        variable("owner", "Owner", tag_values("owner", SEEN, on_gpu), **ANY),
        variable("namespace", "Namespace", tag_values("namespace", SEEN, on_gpu), **ANY),
        variable("tenant", "Tenant", tag_values("tenant", SEEN, owned), **ANY),
    ]


def from_tenant_down() -> list[Json]:
    """Here All is the listed values, which keeps out the nodes that the tenant never used."""
    its = chosen("tenant", "namespace")
    return [
        variable("tenant", "Tenant", tag_values("tenant", SEEN)),
        variable("namespace", "Namespace", tag_values("namespace", SEEN, chosen("tenant")), **ANY),
        variable("node", "Node", tag_values("node", SEEN, its), **SEVERAL),
        variable("gpu", "GPU", tag_values("gpu", SEEN, f"{its} AND {chosen('node')}"), **SEVERAL),
        variable("owner", "Owner", tag_values("owner", SEEN, its), **ANY),
    ]


def marks(name: str, colour: str, *kinds: str, tags: str = "kind,tenant,node") -> Json:
    """Grafana drops a row with a null in it, so each of `tags` must be on all of those kinds."""
    # Grafana renders an annotation's text as HTML and its tags as text, so names go in tags.
    columns = ", ".join(f'"{column}"' for column in ("message", *tags.split(",")))
    return annotation(name, colour, events(columns, 200, *kinds), text="message", tags=tags)


def dashboard(name: str, description: str, variables: list[Json], shown: list[Json]) -> Json:
    source = {"name": "datasource", "label": "Data source", "type": "datasource"}
    source_choice = {"query": "influxdb", "current": {"text": "gpuwarden", "value": "gpuwarden"}}
    siblings = {"title": "gpuwarden", "type": "dashboards", "tags": ["gpuwarden"]}
    carried = {"keepTime": True, "includeVars": True}
    plain = {"asDropdown": False, "targetBlank": False, "icon": "", "tooltip": ""}
    return {
        "uid": f"gpuwarden-{name}",
        "title": f"gpuwarden: {name}",
        "description": description,
        "tags": ["gpuwarden"],
        "schemaVersion": 41,
        "time": {"from": "now-30m", "to": "now"},
        "refresh": "30s",
        "graphTooltip": 1,
        "links": [siblings | carried | plain],
        "templating": {"list": [source | source_choice, *variables]},
        "annotations": {
            "list": [
                marks("Kills", "red", *KILLS),
                marks("Limit changes", "blue", "limits_changed", "gpu_changed"),
                marks("Refusals", "orange", "memory_refused"),
                marks("GPU faults", "purple", "xid", "gpu_problem", tags="kind,node"),
            ]
        },
        "panels": laid_out(shown),
    }


def readable(value: object, indent: str = "", taken: int = 0) -> str:
    """JSON with whatever fits on one line kept there."""
    flat, inner = json.dumps(value), indent + "  "
    if len(indent) + taken + len(flat) < WIDTH or not isinstance(value, dict | list):
        return flat
    if isinstance(value, dict):
        items = [f'"{key}": {readable(each, inner, len(key) + 4)}' for key, each in value.items()]
    else:
        items = [readable(each, inner) for each in value]
    return f"{flat[0]}\n{inner}" + f",\n{inner}".join(items) + f"\n{indent}{flat[-1]}"


def main(folder: Path) -> None:
    for name, description, variables, shown in [
        ("fleet", "Every tenant and GPU, and chargeback", from_node_down(ANY), panels.FLEET),
        ("node", "One node's tenants, cards and agent", from_node_down({}), panels.NODE),
        ("tenant", "Why a job was slowed, refused or killed", from_tenant_down(), panels.TENANT),
    ]:
        text = readable(dashboard(name, description, variables, shown))
        (folder / f"{name}.json").write_text(text + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "dashboards")
