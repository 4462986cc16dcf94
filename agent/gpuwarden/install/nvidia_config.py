"""Edits the list of runtimes in the container toolkit's config.toml, and no other byte of it.

An edit is proposed for each likely spot in the text, and the first that parses as wanted is taken.
"""

import json
import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

TABLE, KEY = "nvidia-container-runtime", "runtimes"
# The toolkit's own, when the file has none. Its later releases leave the first out.
DEFAULT = ["docker-runc", "runc", "crun"]
MARK = " # added by gpuwarden"

_LIST = re.compile(rf"""{KEY}["']?[ \t]*=[ \t]*\[(?=(\r?\n[ \t]*)?)""")
_HEADER = re.compile(rf"""(?m)^\ufeff?[ \t]*\[[ \t]*["']?{TABLE}["']?[ \t]*\][^\r\n]*""")


class CannotEditError(Exception):
    """Says why."""


def runtimes_in(text: str) -> list[str]:
    listed = _parse(text)[TABLE].get(KEY, DEFAULT)
    if not (isinstance(listed, list) and all(isinstance(each, str) for each in listed)):
        raise CannotEditError(f"its `{KEY}` is not a list of programs")
    return listed


def with_first(text: str, entry: str) -> str:
    wanted = [entry, *runtimes_in(text)]
    return _first_right(_insertions(text, entry, wanted), text, wanted)


def without(text: str, entry: str) -> str:
    """The exact reverse, which also works once the toolkit or a person has rewritten the file."""
    if entry not in (listed := runtimes_in(text)):
        return text
    listed.remove(entry)
    if not listed:
        raise CannotEditError(f"{entry} is its only runtime")
    return without(_first_right(_removals(text, entry), text, listed), entry)


def _insertions(text: str, entry: str, wanted: list[str]) -> Iterator[str]:
    for found in _LIST.finditer(text):
        indent = found[1]
        yield _spliced(text, found.end(), f'{indent}"{entry}",' if indent else f'"{entry}", ')
    newline = "\r\n" if "\r\n" in text else "\n"
    line = f"{newline}{KEY} = {json.dumps(wanted)}{MARK}"
    for found in _HEADER.finditer(text):
        yield _spliced(text, found.end(), line)
    yield _spliced(text, len(text.rstrip("\r\n")), f"{newline}[{TABLE}]{MARK}{line}")


def _removals(text: str, entry: str) -> Iterator[str]:
    quoted = rf"""["']{re.escape(entry)}["']"""
    marked = rf"\r?\n[^\r\n]*{MARK}"
    for pattern in (
        rf"(?:{marked})+",
        marked,  # Someone has added to our table.
        rf"\r?\n[ \t]*{quoted},?(?=\r?\n)",
        rf"{quoted}\s*, ?",
        quoted,
    ):
        for found in re.finditer(pattern, text):
            yield text[: found.start()] + text[found.end() :]


def _spliced(text: str, place: int, addition: str) -> str:
    return text[:place] + addition + text[place:]


def _first_right(edits: Iterable[str], text: str, runtimes: list[str]) -> str:
    wanted = _parse(text)
    wanted[TABLE][KEY] = runtimes
    for edit in edits:
        with suppress(CannotEditError):
            settings = _parse(edit)
            settings[TABLE].setdefault(KEY, DEFAULT)
            if settings == wanted:
                return edit
    raise CannotEditError(f"its `{KEY}` is written in a way that cannot be edited")


def _parse(text: str) -> dict[str, Any]:
    try:
        settings = tomllib.loads(text.removeprefix("\ufeff"))
    except tomllib.TOMLDecodeError as error:
        raise CannotEditError(f"it is not valid TOML ({error})") from None
    if not isinstance(settings.setdefault(TABLE, {}), dict):
        raise CannotEditError(f"its `{TABLE}` is not a table")
    return settings
