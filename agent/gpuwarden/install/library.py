"""What containers depend on: a folder for each release, and the scripts that runtimes call."""

import hashlib
import re
import shlex
from pathlib import Path

from gpuwarden import __version__, inject
from gpuwarden.host.native import native_path
from gpuwarden.inject.hook import LIBRARIES
from gpuwarden.install import layout
from gpuwarden.install.interpreter import base_python
from gpuwarden.install.tree import Tree

_RELEASE_NAME = re.compile(r"\d.*-[0-9a-f]{12}")


def put(tree: Tree) -> None:
    """Each thing comes after what it names, since containers may be starting meanwhile."""
    scripts = Path(inject.__file__).parent
    sources = [native_path(name) for name in (*LIBRARIES, "gw-pacer")]
    sources += [scripts / "hook.py", scripts / "add_hook.py"]
    files = {source.name: source.read_bytes() for source in sources}
    digests = b"".join(hashlib.sha256(content).digest() for content in files.values())
    release = f"{__version__}-{hashlib.sha256(digests).hexdigest()[:12]}"
    tree.write_folder(layout.LIBRARY / release, files)
    tree.link(layout.CURRENT, release)
    tree.write(layout.HOOK, layout.template("oci-hook", PYTHON=_quoted_python()), 0o755)
    put_wrapper(tree, layout.RUNC, "runc")
    tree.write(layout.CDI_SPEC, layout.template("cdi.json"))
    tree.write(layout.HOOK_SPEC, layout.template("oci-hook.json"))


def put_wrapper(tree: Tree, path: Path, runtime: str) -> None:
    values = {"PYTHON": _quoted_python(), "RUNTIME": shlex.quote(runtime)}
    tree.write(path, layout.template("runtime-wrapper", **values), 0o755)


def remove(tree: Tree) -> None:
    """A running container keeps its shim, since its mount holds the file."""
    for path in (layout.HOOK_SPEC, layout.CDI_SPEC, layout.HOOK, layout.CURRENT):
        tree.remove(path)
    for found in sorted(tree.locate(layout.LIBRARY).glob("*")):
        path = layout.LIBRARY / found.name
        if _RELEASE_NAME.fullmatch(found.name):
            tree.remove(path)
        elif path == layout.RUNC or found.match("runtime-*"):
            tree.say("keep", path, "containers may name it, and it now only calls the real runtime")


def _quoted_python() -> str:
    return shlex.quote(str(base_python()))
