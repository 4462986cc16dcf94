"""Reads the opaque parameters of a claim and of its DeviceClass."""

from collections.abc import Iterable
from typing import Any

from gpuwarden.discovery.dialects import DialectSettings
from gpuwarden.kubernetes.bounds import exceeds
from gpuwarden.kubernetes.dra import DRIVER
from gpuwarden.kubernetes.pods import Document
from gpuwarden.kubernetes.requests import RefusalError
from gpuwarden.model.entitlement import Policy, Priority
from gpuwarden.model.keys import KEYS
from gpuwarden.model.limits import Limits

NAMES = ("weight", "priority", "policy", "swap")
HEADER = {"apiVersion": "gpuwarden.io/v1", "kind": "GpuParameters"}


def parameters_for(request: str, configs: Iterable[Document], settings: DialectSettings) -> Limits:
    """Raises RefusalError. What the class gives is both the default and the most."""
    of_class: dict[str, Any] = {}
    own: dict[str, Any] = {}
    for config in configs:
        opaque, requests = config.get("opaque") or {}, config.get("requests") or [request]
        if opaque.get("driver") == DRIVER and {request, request.partition("/")[0]} & set(requests):
            is_operators = config.get("source") == "FromClass"
            whose = "its DeviceClass's" if is_operators else "its"
            (of_class if is_operators else own).update(_read(opaque.get("parameters"), whose))
    for name, value in own.items():
        if name in of_class:
            if exceeds(name, value, of_class[name], None):
                raise RefusalError(f"its DeviceClass allows no more than {name} {of_class[name]}")
        elif value is Policy.OFF and not settings.allow_opt_out:
            raise RefusalError("policy off needs the operator's containers.allow_opt_out")
        elif value is Priority.HIGH and not settings.allow_high_priority:
            raise RefusalError("priority high needs the operator's containers.allow_high_priority")
    return Limits(**of_class | own)


def _read(parameters: object, whose: str) -> dict[str, Any]:
    if not isinstance(parameters, dict):
        raise RefusalError(f"{whose} parameters must be a mapping")
    values = {}
    for name, value in parameters.items():
        try:
            if name in NAMES:
                values[name] = KEYS[name].form.parse(_unfolded(name, value))
            elif name in ("cores", "memory"):
                raise ValueError("ask for it under capacity.requests, which the scheduler counts")
            elif name not in HEADER:
                raise ValueError(f"it is unknown; write one of {', '.join(NAMES)}")
            elif value != HEADER[name]:
                raise ValueError(f"write {HEADER[name]}")
        except ValueError as error:
            raise RefusalError(f"{whose} parameter {name[:40]!r}: {str(error)[:200]}") from None
    return values


def _unfolded(name: str, value: object) -> object:
    """YAML reads a bare `off` as false."""
    return "off" if name == "policy" and value is False else value
