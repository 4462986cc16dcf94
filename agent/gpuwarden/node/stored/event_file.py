"""The file that carries events across a restart: a header, then a JSON object a line."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from pydantic import ValidationError

from gpuwarden.model.event import ADAPTER, Event
from gpuwarden.node.stored.files import DamagedError, replace_durably

FORMAT_VERSION = 1
_HEADER = json.dumps({"version": FORMAT_VERSION}) + "\n"
# The last line, once an agent has stopped with all its events written.
_COMPLETE = b'{"complete": true}\n'


@dataclass(frozen=True)
class StoredEvents:
    events: Sequence[Event] = ()
    complete: bool = True


def load(path: Path) -> StoredEvents:
    """A line that a crash cut short is left out."""
    try:
        header, *lines = path.read_bytes().splitlines(keepends=True) or [b""]
        version = json.loads(header)["version"]
    except FileNotFoundError:
        return StoredEvents()
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise DamagedError(f"cannot be read ({error})") from None
    if version != FORMAT_VERSION:
        raise DamagedError(f"has format {version}, from a newer gpuwarden")
    events = []
    for line in lines:
        with suppress(ValidationError):
            events.append(ADAPTER.validate_json(line))
    complete = lines[-1:] == [_COMPLETE]
    if complete:
        with suppress(OSError):  # Unlike a write, this works on a full disk.
            os.truncate(path, path.stat().st_size - len(_COMPLETE))
    return StoredEvents(events, complete)


def rewrite(path: Path, events: Iterable[Event]) -> None:
    replace_durably(path, chain([_HEADER], _lines(events)), mode=0o600)


def append(path: Path, events: Iterable[Event], *, complete: bool) -> None:
    """Raises FileNotFoundError if the file has gone, and its header with it."""
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_APPEND), "wb") as file:
        file.write("".join(_lines(events)).encode() + _COMPLETE * complete)


def _lines(events: Iterable[Event]) -> Iterator[str]:
    """One at a time, or each thread that wrote them all would keep megabytes of heap."""
    return (ADAPTER.dump_json(event, exclude_none=True).decode() + "\n" for event in events)
