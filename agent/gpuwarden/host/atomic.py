"""Files, folders and links that appear whole or not at all, even after a power cut."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path


def _draft_of(path: Path) -> Path:
    """Beside it, so that a rename is atomic, and named so that no runtime reads it."""
    _make_folder(path.parent)
    draft = path.with_name(f".{path.name}.draft")
    remove(draft)
    return draft


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir()
        folder.chmod(0o755)  # Whatever the umask, rootless runtimes and pods must get in.


def write(path: Path, content: bytes, mode: int, owner: tuple[int, int] = (-1, -1)) -> None:
    draft = _draft_of(path)
    try:
        draft.touch(mode=0o600)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.chown(draft, *owner)
        draft.chmod(mode)
        draft.replace(path)
    finally:
        remove(draft)


def write_folder(path: Path, contents: Mapping[str, bytes]) -> None:
    draft = _draft_of(path)
    try:
        for name, content in contents.items():
            write(draft / name, content, 0o755)
        draft.rename(path)
    finally:
        remove(draft)


def link(path: Path, target: str) -> None:
    draft = _draft_of(path)
    draft.symlink_to(target)
    draft.replace(path)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
