"""What a release offers to programs, a fact a line.

`python tests/released/interface.py .` prints the checkout's list, to be kept with each release.
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import typer.main

from gpuwarden.api.openapi import document
from gpuwarden.cli.main import app
from gpuwarden.config import Config
from gpuwarden.kubernetes import pods
from gpuwarden.telemetry.hami import HAMI_NAMES
from gpuwarden.telemetry.metrics import MEASUREMENTS
from gpuwarden.telemetry.prometheus import series_name

BOUNDS = ("minimum", "maximum", "maxLength", "default")


def of_schema(schema: dict, root: dict, at: str) -> Iterator[str]:
    """Each key, with its types, choices, bounds and default. One that may be null says so."""
    if reference := schema.get("$ref"):
        target = root
        for part in reference.split("/")[1:]:
            target = target[part]
        yield from of_schema(target, root, at)
    for choice in (*schema.get("anyOf", ()), *schema.get("allOf", ())):
        yield from of_schema(choice, root, at)
    if kind := schema.get("type"):
        yield f"{at}: {kind}"
    for value in (*schema.get("enum", ()), *([schema["const"]] if "const" in schema else ())):
        yield f"{at}: may be {value}"
    for bound in BOUNDS:
        if isinstance(schema.get(bound), int | float | str):
            yield f"{at}: {bound} {schema[bound]}"
    for key, inner in schema.get("properties", {}).items():
        yield from of_schema(inner, root, f"{at}.{key}")
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            yield from of_schema(schema[key], root, f"{at}[]")


def of_api() -> Iterator[str]:
    root = document()
    for path, operations in root["paths"].items():
        for method, operation in operations.items():
            at = f"api {method.upper()} {path}"
            yield at
            for parameter in operation.get("parameters", ()):
                yield from of_schema(parameter["schema"], root, f"{at} ?{parameter['name']}")
            bodies = operation["responses"] | {"body": operation.get("requestBody", {})}
            for name, body in bodies.items():
                for content in body.get("content", {}).values():
                    yield from of_schema(content["schema"], root, f"{at} {name}")


def of_command(command, at: str) -> Iterator[str]:
    yield at
    for parameter in command.params:
        for flag in (*parameter.opts, *parameter.secondary_opts):
            if flag.startswith("-"):
                yield f"{at} {flag}{'' if parameter.is_flag else ' VALUE'}"
    for name, inner in getattr(command, "commands", {}).items():
        yield from of_command(inner, f"{at} {name}")


def of_metrics() -> Iterator[str]:
    for measurement in MEASUREMENTS:
        yield from (f"metric {measurement.name} tag {tag}" for tag in measurement.tags)
        for metric in measurement.metrics:
            yield f"metric {series_name(measurement, metric)}: {metric.type.__name__}"
    yield from (f"metric {name}" for name, *_ in HAMI_NAMES)


def of_labels(checkout: Path) -> Iterator[str]:
    """The labels, annotations, resources and variables that the source spells out."""
    yield from (f"name {key}" for key, *_ in pods.LABELS)
    domains = r"(?:gpuwarden\.io|nvidia\.com|volcano\.sh)/|\{OURS\}"
    name = re.compile(rf'"((?:{domains})[\w.-]+|(?:CUDA|MTHREADS|GPU_CORE|GPUWARDEN)_\w+)"')
    for file in (checkout / "agent/gpuwarden").rglob("*.py"):
        if "bench" not in file.parts:
            for found in name.findall(file.read_text()):
                yield f"name {found.replace('{OURS}', 'gpuwarden.io/')}"


def facts(checkout: Path) -> set[str]:
    config = Config.model_json_schema()
    chart = json.loads((checkout / "kubernetes/chart/values.schema.json").read_text())
    return {
        *of_api(),
        *of_command(typer.main.get_command(app), "command gpuwarden"),
        *of_metrics(),
        *of_labels(checkout),
        *of_schema(config, config, "config"),
        *of_schema(chart, chart, "chart"),
    }


if __name__ == "__main__":
    print(*sorted(facts(Path(sys.argv[1]))), sep="\n")
