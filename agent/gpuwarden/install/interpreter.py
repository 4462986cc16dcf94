"""The Python that the service and the hooks will run, and whether root should trust it."""

import os
import stat
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

import gpuwarden
from gpuwarden.errors import UserError

REMEDY = "install gpuwarden as root in a venv of its own, such as /opt/gpuwarden"
_PACKAGE = Path(gpuwarden.__file__).resolve().parent
_TEMPORARY = ("/tmp", "/var/tmp", "/run", "/dev/shm")


def base_python() -> Path:
    """The one that the venv was made from, which outlasts the venv."""
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


def require_reachable() -> None:
    """The unit isolates Python, which hides PYTHONPATH, the current folder and `pip --user`."""
    command = [sys.executable, "-I", "-c", "import gpuwarden; print(gpuwarden.__path__[0])"]
    found = subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
    if not found or Path(found).resolve() != _PACKAGE:
        raise UserError(f"the service would not find {_PACKAGE}, which is not installed; {REMEDY}")


def doubts() -> Iterator[str]:
    libraries = (sysconfig.get_path(name) for name in ("purelib", "stdlib"))
    places = [_PACKAGE, Path(sys.executable).parent, base_python(), *map(Path, libraries)]
    if weak := writable_by_others(places):
        yield f"another user can change {weak}, and so run code as root; {REMEDY}"
    for folder in _TEMPORARY:
        if any(place.is_relative_to(folder) for place in places):
            yield f"the service runs from {folder}, which may be emptied; {REMEDY}"


def writable_by_others(places: Iterable[Path]) -> Path | None:
    """What anyone but root can change, above `places` or up to two levels inside them."""
    for place in places:
        for above in (*place.parents, *place.resolve().parents):
            if _is_open(above.stat(), sticky_protects=True):
                return above
        for path in (place, *place.glob("*"), *place.glob("*/*")):
            if not path.is_symlink() and _is_open(path.stat(), sticky_protects=False):
                return path
    return None


def _is_open(found: os.stat_result, *, sticky_protects: bool) -> bool:
    if found.st_uid != 0:
        return True
    if sticky_protects and found.st_mode & stat.S_ISVTX:
        return False
    return bool(found.st_mode & stat.S_IWOTH or (found.st_mode & stat.S_IWGRP and found.st_gid))
