"""Builds a C program, with the shim, under ThreadSanitizer."""

import re
import subprocess
from pathlib import Path

from checkout import NATIVE
from gpuwarden.host.native import native_path
from headers import CUDA_H
from needs import missing

BUILD = ["cc", "-g1", "-fsanitize=thread", "-pthread", "-D_GNU_SOURCE"]


def command_for(source: Path, folder: Path, *, without=(), instead=()) -> list:
    """`without` names files of the shim, and `instead` gives those that take their place."""
    shim, program = folder / "shim.so", folder / "stress"
    probe = [*BUILD, "-xc", "-", "-o", program]
    if subprocess.run(probe, input=b"int main(void) {}", capture_output=True).returncode:
        missing("the C compiler's ThreadSanitizer")
    listed = re.findall(r"\S+\.c\b", (NATIVE / "shim/CMakeLists.txt").read_text())
    sources = [NATIVE / "shim" / name for name in listed if name not in without]
    library = ["-shared", "-fPIC", "-fvisibility=hidden", "-Wl,-Bsymbolic", "-w", "-o", shim]
    library += [f"-I{NATIVE}", f"-I{NATIVE}/include", f"-I{NATIVE}/shim"]
    subprocess.run([*BUILD, *library, *sources, *instead, "-ldl"], check=True)
    # Linked ahead of the driver, which has the same effect as a preload.
    parts = [source, shim, native_path("sim/libcuda.so.1")]
    flags = ["-Wall", "-Wextra", "-Werror", "-isystem", CUDA_H.parent]
    subprocess.run([*BUILD, *flags, *parts, "-o", program], check=True)
    # Without address randomisation, which older sanitizer runtimes cannot cope with.
    return ["setarch", "-R", program]
