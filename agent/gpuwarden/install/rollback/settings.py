"""The config file, without what the earlier release would refuse."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from gpuwarden.install.rollback import shapes


def drop_newer(document: dict[str, Any]) -> Iterator[str]:
    """Changes the document, and yields the name of each setting that goes."""
    api, kubernetes = document.get("api", {}), document.get("kubernetes", {})
    only_reads = {"read_token", "read_token_file"} & api.keys() and not (
        {"token", "token_file"} & api.keys()
    )
    yield from shapes.prune(document, shapes.CONFIG)
    if only_reads and api.pop("port", None):
        yield "api.port"
    for key in list(kubernetes.get("allow_raising", ())):
        if key not in shapes.RAISABLE:
            kubernetes["allow_raising"].remove(key)
            yield f"{key} in kubernetes.allow_raising"


def as_toml(table: Mapping[str, Any], prefix: str = "") -> str:
    """For a valid config, whose keys are bare words and whose values TOML spells as JSON does."""
    values, tables = "", ""
    for key, value in table.items():
        if isinstance(value, dict):
            tables += f"\n[{prefix}{key}]\n{as_toml(value, f'{prefix}{key}.')}"
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            tables += "".join(f"\n[[{prefix}{key}]]\n{as_toml(each)}" for each in value)
        else:
            text = json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
            values += f"{key} = {text}\n"
    return values + tables
