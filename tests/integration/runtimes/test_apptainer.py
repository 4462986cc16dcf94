"""The real Apptainer, whose `--nv` finds the simulated driver in the sandbox's loader cache."""

import json
import re

import pytest

from checkout import BUILD, CHECKOUT
from manual import examples
from needs import missing
from rig import GPUWARDEN
from runtimes.bed import BEYOND_CAP, PATHS, REPORTS, Container
from runtimes.images import DRIVER, OWN_PRELOAD

APPTAINER = BUILD / "cluster/apptainer/bin/apptainer"
IMAGE, MUSL_IMAGE = "/var/lib/containers/preloading", "/var/lib/containers/musl"
EXEC = (APPTAINER, "--silent", "exec", "--no-privs")
# What a real driver has in device files.
NV = ("--nv", f"--bind={PATHS.simulator},{REPORTS}", f"--env=GPUWARDEN_SIM={PATHS.simulator}")
RUN = (*GPUWARDEN, "run", "--memory=2Gi")


@pytest.fixture(scope="module")
def runtime():
    if not APPTAINER.exists():
        missing("the Apptainer that tests/support/fetch_cluster.sh unpacks")
    return "podman"  # Which has no daemon to start.


@pytest.fixture(scope="module")
def sandbox(shared_bed, images):
    sandbox = shared_bed.sandbox
    sandbox.run("ldconfig", "-X", DRIVER.parent.absolute())
    for name, image in (("preloading", IMAGE), ("musl", MUSL_IMAGE)):
        sandbox.run(APPTAINER, "build", "--sandbox", image, f"docker-archive:{images[name]}")
    return sandbox


def start(bed, name, *before):
    job = Container(bed, name)
    script = f"exec {BEYOND_CAP} > {job.report_file}"
    bed.sandbox.serve(name, *before, IMAGE, "sh", "-c", script)
    return job


def end(bed, job) -> None:
    (process,) = job.use()["processes"]
    bed.sandbox.run("sh", "-c", f"kill {process['pid']}")


@pytest.mark.parametrize("flags", [(), ("--containall",)], ids=["plain", "containall"])
def test_run_gives_the_slice_and_the_gate(bed, sandbox, flags):
    name = f"job{len(flags)}"
    job = start(bed, name, *RUN, f"--name={name}", "--cores=30", "--", *EXEC, *NV, *flags)
    job.await_slice_and_gate(2048)
    assert OWN_PRELOAD in job.proc_file("maps") and not sandbox.log(name)
    end(bed, job)


def test_the_guides_command_gives_the_slice(sandbox):
    (example,) = (e for e in examples("docs/guide/containers.md") if "apptainer" in e.command)
    stand_ins = {
        "gpuwarden": GPUWARDEN,
        "apptainer": EXEC[:2],
        "--nv": ("--no-privs", *NV),
        "image.sif": [IMAGE],
        "python": ["/bin/tenant"],
        "train.py": ["allocate", "1"],
    }
    words = [each for word in example.command.split() for each in stand_ins.get(word, [word])]
    assert json.loads(sandbox.run(*words).stdout) == {"granted": True, "total_mib": 20 << 10}


def test_the_guides_lines_serve_a_site_and_a_new_agent_is_found(bed, sandbox):
    guide = (CHECKOUT / "docs/guide/containers.md").read_text()
    (lines,) = re.findall(r"```sh\n(# /etc/profile\.d/.*?)```", guide, re.DOTALL)
    rule = '[[tenant]]\ncgroup = "/job"\nname = "site"\ncores = 30\nmemory = "2Gi"\n'
    sandbox.write(str(PATHS.default_config), rule)
    bed.cli("reload")
    sandbox.cgroup("job").mkdir()
    login = (
        f'{lines}echo 0 > $(findmnt -no TARGET -t cgroup2 | tail -1)/job/cgroup.procs; exec "$@"'
    )
    job = start(bed, "site", "sh", "-c", login, "sh", *EXEC, *NV, "--cleanenv")
    job.await_slice_and_gate(2048)
    assert not sandbox.log("site")
    bed.stop_agent()
    bed.start_agent()
    job.await_throttling("gate")
    end(bed, job)


def test_containers_with_no_gpu_start_in_silence(sandbox):
    """The last is how `apptainer build` runs a recipe's steps."""
    execute = " ".join(map(str, EXEC))
    script = f"""set -e
        APPTAINER_BIND=/run:/mnt {execute} {MUSL_IMAGE} echo musl
        {execute} --writable --cleanenv {IMAGE} sh -c '/bin/tenant 2>&1 || :'"""
    done = sandbox.run(*RUN, "--", "sh", "-c", script)
    musl, complaint = done.stdout.splitlines()
    assert (musl, done.stderr) == ("musl", "") and "libcuda.so.1: cannot open" in complaint
