"""Whether a program gets its slice and the gate, however it comes by the driver.

test_frameworks.py has PyTorch, JAX and CuPy, and test_cost.py what a launch and a start cost.
"""

import importlib.util
import json
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gpuwarden.bench.harness.agent import GPUWARDEN
from gpuwarden.bench.harness.processes import wait_until
from loading.ways import CUDA, HERE, NVML, WAYS, build_ways
from measuring import targets
from measuring.rig import TIMEOUT, capped, watch

CAP_MIB = 4096


def file_of(library, environment):
    program = f"import ctypes; ctypes.CDLL('{library}'); print(open('/proc/self/maps').read())"
    maps = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    return Path(re.search(rf"/\S+/{re.escape(library.removesuffix('.1'))}\S*", maps)[0])


@pytest.fixture(scope="module")
def ways(open_rig, tmp_path_factory):
    with open_rig("ways") as rig:
        files = (file_of(library, rig.site.environment) for library in (CUDA, NVML))
        return build_ways(tmp_path_factory.mktemp("ways"), *files)


def start(rig, name, program):
    rig.agent.open()
    command = [*GPUWARDEN, "run", "--name", name, *capped(CAP_MIB, 30), "--", *program]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=rig.site.environment, **pipes)


def check_is_held(rig, check, name, program):
    with start(rig, name, program) as job:
        by_cuda, by_nvml, beyond, within = map(int, job.stdout.readline().split())
        wait_until(lambda: rig.is_gating(name), 5)
        steps = {
            "sees its slice": by_cuda == by_nvml == CAP_MIB,
            "out of memory only beyond it": (beyond, within) == (2, 0),
            "on the gate": rig.is_gating(name),
        }
        job.communicate("", TIMEOUT)
    steps["not killed"] = job.returncode == 0
    check(steps, targets.all_true(*steps))


@pytest.mark.parametrize("way", WAYS, ids=lambda way: re.sub(r"\W+", "-", way))
def test_way_in(ways, rig, check, way):
    check_is_held(rig, check, f"way-{WAYS.index(way)}", ways[way])


def test_numba(rig, check):
    if rig.site.simulated or not importlib.util.find_spec("numba"):
        pytest.skip("needs numba and a real GPU")
    check_is_held(rig, check, "numba", [sys.executable, HERE / "numba_probe.py"])


def test_nvidia_smi_shows_a_tenant_only_itself(ways, rig, check):
    if not shutil.which("nvidia-smi"):
        pytest.skip("needs nvidia-smi")
    looks = [sys.executable, HERE / "smi_probe.py", str(rig.card.index), *ways["dlopen"]]
    with start(rig, "neighbour", ways["dlopen"]) as neighbour:
        neighbour.stdout.readline()
        window = watch(time.monotonic() + 1, 1)
        with start(rig, "looker", looks) as looker:
            seen = json.loads(looker.communicate("", TIMEOUT)[0])
        neighbour.communicate("", TIMEOUT)
    steps = {
        "the neighbour is busy": rig.samples.over(window)["utilisation"] > 0,
        "idle, it reads 0 %": seen["utilisation"] == 0,
    }
    for form in ("table", "query"):
        steps[f"idle, the {form} is empty"] = seen["idle"][form] == []
        steps[f"then the {form} has its pid alone"] = seen["busy"][form] == [seen["pid"]]
    check(steps, targets.all_true(*steps))
