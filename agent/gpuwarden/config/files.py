"""Reads the text files that an operator writes."""

import codecs
import re
import tomllib
from pathlib import Path
from typing import Any

from gpuwarden.errors import BadInputError

LARGEST_FILE = 1 << 20
_BARE_VALUE = re.compile(r"\s*[\w.]+\s*=\s*[\w/.%*][^\"'#]*(#.*)?")


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise BadInputError(f"cannot read {path}: {error.strerror}") from None
    if len(raw) > LARGEST_FILE:
        raise BadInputError(f"{path} is over 1 MiB; is it the right file?")
    is_utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return raw.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise BadInputError(f"{path}: line {line} is not UTF-8; save the file as UTF-8") from None


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        # The line itself is never quoted, since it may hold a token.
        place = re.match(r"(?:Invalid value|Expected newline).*at line (\d+)", str(error))
        is_bare = place and _BARE_VALUE.fullmatch(text.split("\n")[int(place[1]) - 1])
        hint = '; text needs quotes, as in memory = "8Gi"' if is_bare else ""
        raise BadInputError(f"{path}: not valid TOML: {error}{hint}") from None
