"""The OpenAPI document, made from the table of routes."""

from functools import cache
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from gpuwarden import __version__
from gpuwarden.api.messages import Problem
from gpuwarden.api.route import Route
from gpuwarden.api.routes import ROUTES

_REFERENCE = "#/components/schemas/{model}"
_IN_PATH = {"tenant": "The tenant's id or name", "gpu": "The GPU's UUID or index"}
_METRICS = {
    "operationId": "metrics",
    "summary": "Every metric, for Prometheus.",
    "responses": {
        "200": {"description": "Done", "content": {"text/plain": {"schema": {"type": "string"}}}}
    },
}


def _content(model: type[BaseModel], media_type: str = "application/json") -> dict[str, Any]:
    return {"content": {media_type: {"schema": {"$ref": _REFERENCE.format(model=model.__name__)}}}}


def _not_null(schema: dict[str, Any]) -> dict[str, Any]:
    """A query string has no null: the parameter is left out instead."""
    if "anyOf" not in schema:
        return schema
    (kind,) = (each for each in schema["anyOf"] if each != {"type": "null"})
    return {key: schema[key] for key in schema.keys() - {"anyOf", "default"}} | dict(kind)


def _operation(route: Route) -> dict[str, Any]:
    in_path = {"in": "path", "required": True, "schema": {"type": "string"}}
    parameters = [
        {"name": name, "description": description, **in_path}
        for name, description in _IN_PATH.items()
        if f"{{{name}}}" in route.path
    ]
    for name, schema in route.query.model_json_schema()["properties"].items():
        parameters.append({"name": name, "in": "query", "schema": _not_null(schema)})
    operation = {
        "operationId": route.handler.__name__,
        "summary": route.handler.__doc__ or route.handler.__name__,
        "parameters": parameters,
        "responses": {
            "200": {"description": "Done", **_content(route.answer)},
            "default": {
                "description": "Refused, and nothing changed",
                **_content(Problem, "application/problem+json"),
            },
        },
    }
    if route.body:
        return operation | {"requestBody": {"required": True, **_content(route.body)}}
    return operation


@cache
def document() -> dict[str, Any]:
    models: list[type[BaseModel]] = [Problem]
    models += (model for route in ROUTES for model in (route.answer, route.body) if model)
    _, schemas = models_json_schema([(m, "validation") for m in models], ref_template=_REFERENCE)
    paths: dict[str, dict[str, Any]] = {"/metrics": {"get": _METRICS}}
    for route in ROUTES:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route)
    return {
        "openapi": "3.1.0",
        "info": {"title": "gpuwarden", "version": __version__},
        "paths": paths,
        "components": {
            "schemas": schemas["$defs"],
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{}, {"token": []}],
    }
