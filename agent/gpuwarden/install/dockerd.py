"""Whether Docker's daemon is on this node, and the flags that it is run with."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpuwarden.install import layout
from gpuwarden.install.tree import Tree

_UNIT_FOLDERS = ("etc", "run", "usr/local/lib", "usr/lib", "lib")
_OPTION_FILES = ("etc/default/docker", "etc/sysconfig/docker")
_RUNTIME_FLAG = re.compile(r"--(?:default|add)-runtime\b")
_CONFIG_FLAG = re.compile(r"""--config-file[=\s]+["']?([^\s"']+)""")
# Not a user's rootless one, nor one in a container, which has a second NSpid.
_NODES_DAEMON = re.compile(r"\AName:\tdockerd$.*^Uid:\t0\t.*^NSpid:\t\d+$", re.M | re.S)


def is_installed(tree: Tree) -> bool:
    return tree.has_program("dockerd")


def obstacle(tree: Tree) -> str | None:
    """dockerd refuses to start if a setting is both in its flags and in its file."""
    for source, flags in (*_running(tree), *_at_next_start(tree)):
        if flag := _RUNTIME_FLAG.search(flags):
            return f"{source} has {flag[0]}, which would conflict; move it into this file"
        if (flag := _CONFIG_FLAG.search(flags)) and Path(flag[1]) != layout.DOCKER_CONFIG:
            return f"{source} names {flag[1]} instead; make {layout.RUNC} the default runtime there"
    return None


def _running(tree: Tree) -> Iterator[tuple[str, str]]:
    for process in tree.locate(Path("/proc")).glob("[0-9]*"):
        with suppress(OSError):
            if _NODES_DAEMON.search((process / "status").read_text(errors="replace")):
                flags = (process / "cmdline").read_text(errors="replace")
                yield "the running dockerd", flags.replace("\0", " ")


def _at_next_start(tree: Tree) -> Iterator[tuple[str, str]]:
    files = [tree.root / name for name in _OPTION_FILES]
    for folder in _UNIT_FOLDERS:
        units = tree.root / folder / "systemd/system"
        files += [units / "docker.service", *sorted(units.glob("docker.service.d/*.conf"))]
    for file in files:  # It grows, as units name files of variables.
        with suppress(OSError):
            text = re.sub(r"(?m)^\s*[#;].*", "", file.read_text(errors="replace"))
            named = re.findall(r"(?m)^\s*EnvironmentFile\s*=\s*-?/(.*\S)", text)
            files += [tree.root / name for name in named if tree.root / name not in files]
            yield f"/{file.relative_to(tree.root)}", text.replace("\\\n", " ")
