"""With a list of cards beside it, the shim shows a program only those."""

import ctypes
import json
import os
import shutil
import subprocess

import pynvml
import pytest

from gpuwarden.host.native import native_path
from gpuwarden.inject.hook import AUDITOR_NAME, LIBRARIES, SHIM_NAME
from gpuwarden.load.cuda import Cuda

pytestmark = pytest.mark.sanitized


def look():
    """As vLLM does, it takes CUDA's numbers for NVML's."""
    pynvml.nvmlInit()
    handles = [pynvml.nvmlDeviceGetHandleByIndex(n) for n in range(pynvml.nvmlDeviceGetCount())]
    by_nvml = [[pynvml.nvmlDeviceGetIndex(h), pynvml.nvmlDeviceGetUUID(h)] for h in handles]
    by_cuda = []
    if ctypes.CDLL("libcuda.so.1").cuInit(0) == 0:
        cuda = Cuda()
        by_cuda = [cuda.device_uuid(n) for n in range(cuda.device_count())]
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    left = getenv(b"CUDA_VISIBLE_DEVICES")
    print(json.dumps([by_nvml, by_cuda, None if left is None else left.decode()]))


@pytest.mark.parametrize(
    ("way_in", "own", "asked", "expected"),
    [
        ("LD_PRELOAD", [1], None, [1]),
        ("LD_AUDIT", [1], None, [1]),
        ("LD_AUDIT", [1], "0,1", [1]),
        ("LD_AUDIT", [1], "{1:.12},{0}", [1]),
        ("LD_AUDIT", [1], "{0}", []),
        ("LD_AUDIT", [1], "", []),
        ("LD_AUDIT", [1], "1", []),
        ("LD_PRELOAD", [1, 0], "1,0", [0, 1]),
    ],
)
def test_cuda_and_nvml_agree_on_its_cards(clients, cards, tmp_path, way_in, own, asked, expected):
    uuids = [pynvml.nvmlDeviceGetUUID(card) for card in cards]
    for name in LIBRARIES:
        shutil.copy(native_path(name), tmp_path)
    (tmp_path / "cards").write_text("\n".join(uuids[card] for card in own))
    library = tmp_path / (AUDITOR_NAME if way_in == "LD_AUDIT" else SHIM_NAME)
    variables = {way_in: str(library), "GPUWARDEN_DIR": str(tmp_path)}
    if asked is not None:
        variables["CUDA_VISIBLE_DEVICES"] = asked = asked.format(*uuids)

    by_nvml, by_cuda, left = json.loads(clients.run(look, **variables))
    assert by_nvml == [[number, uuids[card]] for number, card in enumerate(own)]
    assert (by_cuda, left) == ([uuids[card] for card in expected], asked)


DRIVER_WITH_A_PROFILER = """
#include <stdlib.h>
int cuInit(unsigned flags) {
  static int depth;
  if (depth++) return 0;
  setenv("CUDA_VISIBLE_DEVICES", "later", 1);
  return cuInit(flags);
}"""
PROGRAM = """
#include <stdio.h>
#include <stdlib.h>
int cuInit(unsigned);
int main(void) { return cuInit(0) || puts(getenv("CUDA_VISIBLE_DEVICES") ?: "unset") < 0; }"""


def test_what_a_program_does_while_the_driver_starts_neither_hangs_nor_is_lost(tmp_path):
    shutil.copy(native_path(SHIM_NAME), tmp_path)
    (tmp_path / "cards").write_text("GPU-a")
    for source, arguments in (
        (DRIVER_WITH_A_PROFILER, "-shared -fPIC -o libcuda.so.1"),
        (PROGRAM, "-L. -l:libcuda.so.1 -o program"),
    ):
        command = ["cc", "-xc", "-", *arguments.split()]
        subprocess.run(command, input=source, text=True, cwd=tmp_path, check=True)
    preloads = f"{os.environ.get('LD_PRELOAD', '')} {tmp_path / SHIM_NAME}"
    variables = {"LD_PRELOAD": preloads, "LD_LIBRARY_PATH": ".", "GPUWARDEN_DIR": str(tmp_path)}
    said = subprocess.check_output("./program", cwd=tmp_path, env=variables, timeout=10)
    assert said == b"later\n"
