"""Threads use their memory while it keeps leaving, with the shim built under ThreadSanitizer."""

import re
import subprocess
from pathlib import Path

from checkout import NATIVE
from gpuwarden.host.native import native_path
from headers import CUDA_H
from needs import missing
from rig import inside

HERE = Path(__file__).parent
WAKES = 30
BUILD = ["cc", "-g1", "-fsanitize=thread", "-pthread", "-D_GNU_SOURCE"]


def build(folder: Path) -> Path:
    shim, program = folder / "shim.so", folder / "stress"
    probe = [*BUILD, "-xc", "-", "-o", program]
    if subprocess.run(probe, input=b"int main(void) {}", capture_output=True).returncode:
        missing("the C compiler's ThreadSanitizer")
    listed = set(re.findall(r"\S+\.c\b", (NATIVE / "shim/CMakeLists.txt").read_text()))
    sources = [NATIVE / "shim" / name for name in listed - {"swap/mover.c", "swap/wake.c"}]
    library = ["-shared", "-fPIC", "-fvisibility=hidden", "-Wl,-Bsymbolic", "-w", "-o", shim]
    library += [f"-I{NATIVE}", f"-I{NATIVE}/include", f"-I{NATIVE}/shim"]
    subprocess.run([*BUILD, *library, *sources, HERE / "forced_moves.c", "-ldl"], check=True)
    parts = [HERE / "stress.c", shim, native_path("sim/libcuda.so.1")]
    flags = ["-Wall", "-Wextra", "-Werror", "-isystem", CUDA_H.parent]
    subprocess.run([*BUILD, *flags, *parts, "-o", program], check=True)
    return program


def test_no_sum_is_wrong_and_the_accounts_end_empty(bed, tmp_path):
    # Without address randomisation, which older sanitizer runtimes cannot cope with.
    command = [*inside(bed.rig.cgroup("swapper-stress")), "setarch", "-R", build(tmp_path)]
    process = bed.rig.popen([*command, str(WAKES)], **bed.rig.simulator.environment())
    assert (*process.communicate(timeout=60), process.returncode) == ("0\n", "", 0)
