"""Reads and writes a versioned JSON file, whole or not at all."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from gpuwarden.errors import StoreError, UserError
from gpuwarden.model.validation import StrictModel, explain

File = TypeVar("File", bound=StrictModel)


class DamagedError(UserError):
    """The file is there, but cannot be used. The message goes after its name."""


def read_file(path: Path, model: type[File], newest: int) -> File | None:
    """None if there is no such file. Raises DamagedError."""
    try:
        document = json.loads(path.read_bytes())
        version = document.get("version") if isinstance(document, dict) else None
        if isinstance(version, int) and version > newest:
            raise DamagedError(f"has format {version}, from a newer gpuwarden")
        return model.model_validate(document)
    except FileNotFoundError:
        return None
    except ValidationError as error:
        raise DamagedError(f"is damaged ({explain(error)})") from None
    except (OSError, ValueError, RecursionError) as error:
        raise DamagedError(f"cannot be read ({error})") from None


def write_file(path: Path, file: StrictModel) -> None:
    write_text(path, file.model_dump_json(indent=1))


def write_text(path: Path, text: str) -> None:
    """Returns once the file is on disk. A crash leaves either the old file or the new one."""
    try:
        replace_durably(path, [text])
    except OSError as error:
        raise StoreError(f"cannot write {path} ({error.strerror}); nothing changed") from None


def replace_durably(path: Path, parts: Iterable[str], mode: int = 0o666) -> None:
    draft = path.with_suffix(".new")
    draft.touch(mode)
    with draft.open("w", encoding="utf-8") as file:
        file.writelines(parts)
        file.flush()
        os.fsync(file.fileno())
    folder = os.open(path.parent, os.O_RDONLY)  # First, so that its failure changes nothing.
    try:
        draft.replace(path)
        os.fsync(folder)
    finally:
        os.close(folder)
