"""The flags that several commands share, and what they make of them."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

import typer

from gpuwarden.client import Client
from gpuwarden.errors import BadInputError
from gpuwarden.host.paths import Paths
from gpuwarden.model.keys import KEYS
from gpuwarden.model.units import SWITCH, check_ceiling, check_request

Simulate = Annotated[bool, typer.Option("--simulate", help="Use a simulated GPU.")]
OnlySay = Annotated[bool, typer.Option("--dry-run", help="Only say what would change.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def client() -> Client:
    return Client(Paths.from_environment().api_socket)


def given(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def limit_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command a flag for each limit, in place of its parameter `limits`."""
    parameters: list[Parameter] = []
    for own in signature(command).parameters.values():
        if own.name != "limits":
            parameters.append(own.replace(kind=Parameter.KEYWORD_ONLY))
            continue
        for name, key in KEYS.items():
            default = "" if key.default is None else f" The default is {key.default}."
            flag = typer.Option(
                _flag(name), metavar=key.form.placeholder, help=key.meaning + default
            )
            kind: Any = Annotated[str | None, flag]
            if key.form is SWITCH:
                both = f"{_flag(name)}/{_flag(f'no_{name}')}"
                kind = Annotated[bool | None, typer.Option(both, help=key.meaning)]
            parameters.append(
                Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            )

    @wraps(command)
    def with_flags(**arguments: Any) -> None:
        limits = given(**{name: arguments.pop(name) for name in KEYS})
        command(limits=_checked(limits), **arguments)

    with_flags.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_flags


def _checked(limits: dict[str, Any]) -> dict[str, Any]:
    """Here too, so that a bad value is named even when no agent is running."""
    parsed: dict[str, Any] = {}
    for name, text in limits.items():
        try:
            parsed[name] = KEYS[name].form.parse(text)
            check_ceiling(parsed.get("cores"), parsed.get("ceiling"))
            check_request(parsed.get("memory_request"), parsed.get("memory"))
        except ValueError as error:
            raise BadInputError(f"{_flag(name)}: {error}") from None
    return limits
