"""Programs that need something installed, and that start side by side before their case."""

import importlib.util
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from gpuwarden.bench.workers import program

CAP_MIB = 20000


@dataclass(frozen=True)
class Launch:
    command: list[str]
    missing: str | None  # What would have to be installed.
    variables: Mapping[str, str] = field(default_factory=dict)
    name: str = ""
    run_options: list[str] | None = None

    def plain(self, name: str) -> Self:
        return replace(self, name=name)

    def tenant(self, name: str, cap_mib: int = CAP_MIB, share: int | None = None) -> Self:
        cores = ["--cores", str(share)] if share else []
        return replace(self, name=name, run_options=["--memory", f"{cap_mib}Mi", *cores])


def python(needs: str, module: str, *arguments: str, **variables: str) -> Launch:
    """`needs` names packages, with spaces between them."""
    missing = next((name for name in needs.split() if not importlib.util.find_spec(name)), None)
    return Launch(program(module, *arguments), missing, variables)


def compiled(source: str, *arguments: str) -> Launch:
    name = "nvcc" if source.endswith(".cu") else "cc"
    toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    compiler = shutil.which(name) or shutil.which(name, path=f"{toolkit}/bin")
    command = program("compiled", compiler or name, source, *arguments)
    return Launch(command, None if compiler else name)
