"""Puts a wrapper between NVIDIA's runtime and the one that it calls, and undoes that.

Docker's own entry for it is not wrapped, since `nvidia-ctk runtime configure` would overwrite that.
"""

from pathlib import Path

from gpuwarden.install import layout, library, nvidia_config
from gpuwarden.install.nvidia_config import CannotEditError
from gpuwarden.install.tree import Tree

_OURS = str(layout.UNDER_NVIDIA)
_LEFT_ALONE = f"{layout.NVIDIA_CONFIG} is left alone"
_WITHOUT_SHIM = "until you mend that and install again, `--runtime nvidia` gives no shim"


def wrap(tree: Tree) -> None:
    if not tree.has(layout.NVIDIA_CONFIG):
        tree.say("skip", layout.NVIDIA_CONFIG, "NVIDIA's container toolkit is not set up here")
        return
    try:
        text = _read(tree)
        theirs = nvidia_config.without(text, _OURS)
        called = _first_present(tree, nvidia_config.runtimes_in(theirs))
        if Path(called).parent == layout.LIBRARY:
            tree.say("keep", layout.NVIDIA_CONFIG, f"it already calls {called}")
            return
        is_first = nvidia_config.runtimes_in(text)[0] == _OURS
        wanted = text if is_first else nvidia_config.with_first(theirs, _OURS)
    except CannotEditError as error:
        tree.say("warning", _LEFT_ALONE, f"{error}; {_WITHOUT_SHIM}")
        return
    library.put_wrapper(tree, layout.UNDER_NVIDIA, called)
    if wanted == text:
        tree.say("unchanged", layout.NVIDIA_CONFIG)
    else:
        _store(tree, wanted, f"its first runtime is {_OURS}")


def unwrap(tree: Tree) -> None:
    """No container names this wrapper, so it can go once the config does not."""
    if not tree.has(layout.UNDER_NVIDIA):
        return
    try:
        text = _read(tree) if tree.has(layout.NVIDIA_CONFIG) else ""
        theirs = nvidia_config.without(text, _OURS)
    except CannotEditError as error:
        tree.say("warning", _LEFT_ALONE, str(error))
        return
    if theirs != text:
        _store(tree, theirs, f"{_OURS} is no longer among its runtimes")
    tree.remove(layout.UNDER_NVIDIA)


def is_wrapped(tree: Tree) -> bool:
    try:
        called = _first_present(tree, nvidia_config.runtimes_in(_read(tree)))
    except CannotEditError:
        return False
    return Path(called).parent == layout.LIBRARY


def _first_present(tree: Tree, runtimes: list[str]) -> str:
    """As NVIDIA's runtime chooses."""
    for runtime in runtimes:
        if tree.has_program(runtime):
            return runtime
    raise CannotEditError("none of the runtimes that it lists is installed")


def _read(tree: Tree) -> str:
    try:
        return tree.locate(layout.NVIDIA_CONFIG).read_bytes().decode(errors="surrogateescape")
    except OSError as error:
        raise CannotEditError(f"it cannot be read ({error.strerror})") from None


def _store(tree: Tree, text: str, why: str) -> None:
    tree.edit(layout.NVIDIA_CONFIG, text.encode(errors="surrogateescape"), why)
