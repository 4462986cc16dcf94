"""The cluster's images, made from local files."""

import importlib.metadata
import os
import struct
import sys
import sysconfig
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.requirements import Requirement

import gpuwarden
from checkout import CHECKOUT
from runtimes.images import archive, build_images, libraries_of

PAUSE = ["sh", "-c", "trap exit TERM; sleep 86400 & wait"]
PYTHON = Path(sys.executable).resolve()
PACKAGE = Path(gpuwarden.__file__).parent
PACKAGES = "/opt/packages"
UNUSED = ("site-packages", "dist-packages", "test", "idlelib", "lib2to3", "ensurepip", "config-3")


def build_pod_images(folder: Path) -> list[Path]:
    (folder / "pause.tar").write_bytes(archive("pause", {}, Cmd=PAUSE))
    tenants = build_images(folder)
    return [folder / "pause.tar", tenants["glibc"], tenants["musl"], tenants["preloading"]]


def build_agent_image(folder: Path, package: Path = PACKAGE, name: str = "gpuwarden") -> Path:
    """What the Containerfile makes, without a registry: only what the package says it needs."""
    library = Path(sysconfig.get_path("stdlib"))
    sources = {str(path): path for path in (PYTHON, *_walk(library))}
    sources |= {f"{PACKAGES}/{path.relative_to(package.parent)}": path for path in _walk(package)}
    for distribution in _needed_distributions():
        own = (file for file in distribution.files if ".." not in file.parts)
        sources |= {f"{PACKAGES}/{file}": Path(file.locate()) for file in own}
    files = dict(_contents(sources))
    files |= libraries_of(PYTHON, *(path for path in sources.values() if path.suffix == ".so"))
    files["/bin/gpuwarden"] = f'#!/bin/sh\nexec {PYTHON} -m gpuwarden "$@"\n'.encode()
    files["/bin/python3"] = f'#!/bin/sh\nexec {PYTHON} "$@"\n'.encode()
    files["/etc/ld.so.cache"] = Path("/etc/ld.so.cache").read_bytes()
    variables = ["PATH=/bin", f"PYTHONPATH={PACKAGES}"]
    image = folder / f"{name}.tar"
    image.write_bytes(archive(name, files, Entrypoint=["gpuwarden"], Env=variables))
    return image


def _walk(top: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if not name.startswith(UNUSED)]
        yield from (Path(folder, name) for name in names if ".opt-" not in name)


def _needed_distributions() -> Iterable[importlib.metadata.Distribution]:
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    wanted = [*project["dependencies"], *project["optional-dependencies"]["kubernetes"]]
    pending, found = list(map(Requirement, wanted)), {}
    while pending:
        requirement = pending.pop()
        distribution = importlib.metadata.distribution(requirement.name)
        for extra in ("", *requirement.extras):
            if (distribution.name, extra) not in found:
                found[distribution.name, extra] = distribution
                needs = map(Requirement, distribution.requires or ())
                pending += [n for n in needs if not n.marker or n.marker.evaluate({"extra": extra})]
    return [distribution for (_, extra), distribution in found.items() if not extra]


def _contents(sources: dict[str, Path]) -> Iterator[tuple[str, bytes]]:
    """Files in the image date from 0. Fresh bytecode is made to say so, or it would be ignored."""
    for target, path in sources.items():
        if not path.is_file():
            continue
        content = path.read_bytes()
        if path.suffix == ".pyc":
            source = path.parent.with_name(f"{path.name.partition('.')[0]}.py")
            if source.exists() and content[8:12] == struct.pack("<I", int(source.stat().st_mtime)):
                content = content[:8] + bytes(4) + content[12:]
        yield target, content
