"""Writes the lists of keys, commands and routes in docs/reference from the code: `make docs`.

Each list follows a marker such as `<!--routes-->`. Under `<!--keys:SECTION-->`, the meaning of a
key is written in the page, and only its values and default come from the section's model.
"""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel
from pydantic_core import to_jsonable_python
from typer.main import get_command

from gpuwarden.api.routes import ROUTES
from gpuwarden.cli.main import app
from gpuwarden.config import Config
from gpuwarden.model.gpu_settings import EffectiveGpuSettings
from gpuwarden.model.keys import KEYS

FOLDER = Path(__file__).with_name("reference")
PAGES = [FOLDER / f"{name}.md" for name in ("configuration", "commands", "api")]
# These sections also take the keys of another, which are listed there.
INHERITS = {"tenant": "default", "users": "default", "user": "users", "gpu": "gpus"}
_LIST = re.compile(r"(?m)^(<!--(\w+)(?::(\w+))?-->\n)((?:- .*\n)*)")
_ITEM = re.compile(r"- ((?:`[\w.]+`(?: \([^)]*\))?(?:, )?)+): (.+)")


def _model(section: str) -> Any:
    annotation = Config.model_fields[section].annotation
    return next(iter(get_args(annotation)), annotation)  # What a list holds, or an optional table.


def _fields(model: Any, prefix: str = "") -> Iterator[tuple[str, dict[str, Any], object]]:
    """Each key, its schema and its default."""
    document = model.model_json_schema()
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from _fields(type(field.default), f"{prefix}{name}.")
            continue
        schema = document["properties"][name].get("anyOf", [document["properties"][name]])[0]
        schema = document.get("$defs", {}).get(schema.get("$ref", "").split("/")[-1], schema)
        yield prefix + name, schema, field.default


def _named(key: str, values: str, default: object) -> str:
    shown = json.dumps(to_jsonable_python(default)).strip('"').removesuffix(".0")
    facts = [values, "" if default in (None, "", ()) else f"default `{shown}`"]
    return f"`{key}` ({'; '.join(filter(None, facts))})".removesuffix(" ()")


def _values(schema: dict[str, Any]) -> str:
    if "maximum" in schema:
        return f"{schema['minimum']}\u2013{schema['maximum']}"
    return ", ".join(f"`{choice}`" for choice in schema.get("enum", ()))


def _keys(section: str, written: str) -> Iterator[str]:
    inherited = _model(INHERITS[section]).model_fields if section in INHERITS else {}
    defaults = vars(EffectiveGpuSettings({})) if section == "gpus" else {}
    left = {
        key: _named(key, _values(schema), defaults.get(key, default))
        for key, schema, default in _fields(_model(section))
        if key not in inherited
    }
    for names, meaning in _ITEM.findall(written):
        keys = re.findall(r"`([\w.]+)`(?: \([^)]*\))?", names)
        if gone := set(keys) - left.keys():
            raise ValueError(f"[{section}] has no key {', '.join(gone)}; remove it from the page")
        yield f"{', '.join(map(left.pop, keys))}: {meaning}"
    if left:
        raise ValueError(f"add a line for {', '.join(left)} to the page's list for [{section}]")


def _limits() -> Iterator[str]:
    for name, key in KEYS.items():
        choices = ", ".join(f"`{choice}`" for choice in key.form.choices)
        default = key.counts_as if key.default is None else key.default
        yield f"{_named(name, choices, default)}{'' if key.tenant_may_set else ' †'}: {key.meaning}"


def _usage(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        name = parameter.metavar or parameter.name.upper()
        return str(name if parameter.required else f"[{name}]")
    flag = str(parameter.opts[0])
    if parameter.is_flag:
        return f"[{'|'.join([flag, *parameter.secondary_opts])}]"
    value = parameter.metavar or flag.lstrip("-").upper()
    return f"{flag} {value}" if parameter.required else f"[{flag} {value}]"


def _commands(group: Any, words: tuple[str, ...] = ()) -> Iterator[str]:
    for name, command in sorted(group.commands.items()):
        is_group = hasattr(command, "commands")
        if not command.hidden and (not is_group or command.invoke_without_command):
            has_limits = KEYS.keys() <= {each.name for each in command.params}
            own = [each for each in command.params if not (has_limits and each.name in KEYS)]
            flags = [_usage(each) for each in own if each.param_type_name == "option"]
            arguments = [_usage(each) for each in own if each.param_type_name == "argument"]
            line = " ".join([*words, name, *["[LIMITS]"] * has_limits, *flags, *arguments])
            yield f"`{line}`: {' '.join(command.help.split())}"
        if is_group:
            yield from _commands(command, (*words, name))


def _routes() -> Iterator[str]:
    for route in ROUTES:
        query = "&".join(route.query.model_fields)
        line = f"{route.method} {route.path}?{query}".removesuffix("?")
        yield f"`{line}`{' †' if route.access == 'operator' else ''}: {route.handler.__doc__}"


def current(page: str) -> str:
    def write(found: re.Match[str]) -> str:
        marker, kind, section, written = found.groups()
        lists: dict[str, Callable[[], Iterator[str]]] = {
            "keys": lambda: _limits() if section == "default" else _keys(section, written),
            "commands": lambda: _commands(get_command(app)),
            "routes": _routes,
        }
        return marker + "".join(f"- {item}\n" for item in lists[kind]())

    return _LIST.sub(write, page)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(current(path.read_text()))
