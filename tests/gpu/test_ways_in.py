"""Whether a program gets its slice and the gate, however it comes by the driver."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from gpuwarden.bench.harness.agent import GPUWARDEN
from gpuwarden.bench.harness.processes import wait_until
from loading.ways import CUDA, NVML, WAYS, build_ways
from measuring import targets
from measuring.rig import TIMEOUT, capped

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


@pytest.mark.parametrize("way", WAYS, ids=lambda way: re.sub(r"\W+", "-", way))
def test_way_in(ways, rig, check, way):
    rig.agent.open()
    name = f"way-{WAYS.index(way)}"
    command = [*GPUWARDEN, "run", "--name", name, *capped(CAP_MIB, 30), "--", *ways[way]]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=rig.site.environment, **pipes) as job:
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
