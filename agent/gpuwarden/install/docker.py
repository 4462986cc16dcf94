"""Makes a wrapper around Docker's default runtime the default, and undoes that.

The wrapper of runtime X is called gpuwarden-X, so its name is all that undoing needs.
"""

import json
import re
from pathlib import Path
from typing import Any

from gpuwarden.install import dockerd, layout, library
from gpuwarden.install.tree import Tree

PREFIX = "gpuwarden-"
DEFAULT = "default-runtime"
_BUILT_IN = ("runc", "io.containerd.runc.v2")
_WITHOUT_SHIM = "until you mend that and install again, Docker's containers are paused, not gated"


class _LeftAloneError(Exception):
    """Says why Docker's config cannot safely be changed."""


def wrap_default(tree: Tree) -> bool:
    """Returns whether Docker's config now names the wrapper."""
    if not dockerd.is_installed(tree):
        tree.say("skip", layout.DOCKER_CONFIG, "dockerd is not installed")
        return False
    try:
        if obstacle := dockerd.obstacle(tree):
            raise _LeftAloneError(obstacle)
        settings = _load(tree)
        runtimes = settings.get("runtimes") or {}
        name = (settings.get(DEFAULT) or "runc").removeprefix(PREFIX)
        entry = _entry_of(name, runtimes)
    except _LeftAloneError as error:
        tree.say("warning", f"{layout.DOCKER_CONFIG} is left alone", f"{error}; {_WITHOUT_SHIM}")
        return False
    wrapper = layout.RUNC
    if entry["path"] != "runc":
        wrapper = layout.LIBRARY / f"runtime-{name}"
        library.put_wrapper(tree, wrapper, entry["path"])
    runtimes = runtimes | {PREFIX + name: entry | {"path": str(wrapper)}}
    wanted = settings | {DEFAULT: PREFIX + name, "runtimes": runtimes}
    if wanted == settings:
        tree.say("unchanged", layout.DOCKER_CONFIG)
    else:
        _store(tree, wanted)
    return True


def restore_default(tree: Tree) -> bool:
    """Returns whether it changed anything. The wrapper stays listed, as containers name it."""
    try:
        settings = _load(tree)
    except _LeftAloneError as error:
        tree.say("warning", f"{layout.DOCKER_CONFIG} is left alone", str(error))
        return False
    name = settings.get(DEFAULT) or ""
    if not name.startswith(PREFIX):
        return False
    # Even runc is spelt out, because on a reload Docker takes a missing key as "no change".
    _store(tree, settings | {DEFAULT: name.removeprefix(PREFIX)})
    return True


def _load(tree: Tree) -> dict[str, Any]:
    try:
        settings = json.loads((tree.read(layout.DOCKER_CONFIG) or b"").strip() or b"{}")
    except OSError as error:
        raise _LeftAloneError(f"it cannot be read ({error.strerror})") from None
    except ValueError as error:
        raise _LeftAloneError(f"it is not valid JSON ({error})") from None
    if not (
        isinstance(settings, dict)
        and isinstance(settings.get("runtimes") or {}, dict)
        and isinstance(settings.get(DEFAULT) or "", str)
    ):
        raise _LeftAloneError("it is not laid out as Docker's settings are")
    return settings


def _entry_of(name: str, runtimes: dict[str, Any]) -> dict[str, Any]:
    entry = {"path": "runc"} if name in _BUILT_IN else runtimes.get(name)
    if not (
        isinstance(entry, dict)
        and isinstance(entry.get("path"), str)
        and re.fullmatch(r"[\w.-]+", name)
    ):
        raise _LeftAloneError(f"the default runtime, {name}, is not a program that can be wrapped")
    if Path(entry["path"]).parent == layout.LIBRARY:  # Set up by hand; it must not wrap itself.
        raise _LeftAloneError(f"the default runtime, {name}, is gpuwarden's under another name")
    return entry


def _store(tree: Tree, settings: dict[str, Any]) -> None:
    if tree.has(layout.DOCKER_CONFIG):
        tree.back_up(layout.DOCKER_CONFIG)
    content = json.dumps(settings, indent=2).encode() + b"\n"
    tree.edit(layout.DOCKER_CONFIG, content, f"the default runtime is {settings[DEFAULT]}")
