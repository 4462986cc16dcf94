"""`install --host` under real systemd and Slurm. The tests share one node, and run in order."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path
from subprocess import PIPE

import pytest

from gpuwarden.host.native import native_path
from gpuwarden.install import layout
from install.booted import PATHS
from install.driver import NAMES, SYSTEM, put_driver, remove_driver
from install.slurm import start_slurm
from loading.ways import CUDA, NVML, WAYS, build_ways
from rig import GPUWARDEN
from waiting import eventually

CONFIG = """
[default]
memory = "3Gi"
[[tenant]]
unit = "train.service"
cores = 30
memory = "4Gi"
[[tenant]]
slurm_job = "*"
cores = 30
memory = "5Gi"
"""
PROGRAMS = "/usr/local/probes"
# Stands for the device files, so it is all that a program needs.
CARD = f"GPUWARDEN_SIM={PATHS.simulator}"
PROBE = (f"{PROGRAMS}/probe", "handle", CUDA, NVML)
PERSON = 1234
AS_PERSON = ("setpriv", f"--reuid={PERSON}", f"--regid={PERSON}", "--clear-groups")
# To read a Python that is in root's home.
READING = ("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search")
# The card's MiB by CUDA and by NVML, and the results of asking for 6 GiB and for 64 MiB.
SLICE = "{0} {0} 2 0\n"
BY_DEFAULT = SLICE.format(3072)
NO_DRIVER = "no driver\n"
# These name another driver than the host's, or name its file.
OWN_PATH = {
    "compat first in LD_LIBRARY_PATH",
    "LD_LIBRARY_PATH reset",
    "libcuda.so",
    "full path",
    "DT_RPATH",
}
WATCHER = f"""
from ctypes import *
nvml, device, memory = CDLL("{NVML}"), c_void_p(), (c_uint64 * 3)()
assert not nvml.nvmlInit_v2() and not nvml.nvmlDeviceGetHandleByIndex_v2(0, byref(device))
CDLL("{CUDA}")  # As the real NVML does.
assert not nvml.nvmlDeviceGetMemoryInfo(device, memory)
print(memory[0] >> 20)
"""


@pytest.fixture(scope="module")
def ways(booted, tmp_path_factory):
    """Built outside the sandbox, and copied to where every user can run them."""
    folder, driver = tmp_path_factory.mktemp("ways"), native_path("sim").absolute()
    built = build_ways(folder, driver / CUDA, driver / NVML)
    shutil.copytree(folder, booted.path(PROGRAMS), symlinks=True)
    booted.path(PROGRAMS).chmod(0o755)
    return built


@pytest.fixture(scope="module")
def before(booted, ways):
    """The node as it was without gpuwarden."""
    put_driver(booted, "580.1")
    booted.run("ldconfig")
    booted.start_simulator()
    booted.write(str(layout.CONFIG), CONFIG)
    booted.run("useradd", f"--uid={PERSON}", "--user-group", "person")
    return {"loader": loaders_files(booted), "advice": doctor(booted), "sh": plain_program(booted)}


@pytest.fixture(scope="module")
def node(booted, before):
    booted.cli("install", "--simulate", "--host")
    return booted


def loaders_files(node) -> dict:
    found = node.run(
        "find",
        "/etc",
        "/usr/lib",
        "-maxdepth",
        "4",
        "-regex",
        r".*\(ld\.so\|hwcaps\|gpuwarden-host\).*",
    ).stdout
    return {"names": sorted(found.split()), "cache": node.path("/etc/ld.so.cache").read_bytes()}


def doctor(node) -> dict:
    done = node.run(*GPUWARDEN, "doctor", "--json", check=False)
    return next(each for each in json.loads(done.stdout)["findings"] if each["check"] == "host")


def plain_program(node) -> tuple:
    done = node.run("env", "-i", "/bin/sh", "-c", "env; grep -o '/.*' /proc/$$/maps")
    return done.stdout, done.stderr


def outcome(node, *command) -> str:
    done = node.run("env", "-i", CARD, *command)
    assert done.stderr == ""
    return done.stdout


def is_whole(line: str) -> bool:
    """It was not refused 6 GiB, and both libraries gave it the whole card."""
    return bool(re.fullmatch(r"8\d{4} 8\d{4} 0 0\n", line))


def assert_on_the_gate(node, name: str) -> None:
    held = {"enforcement": "gate", "throttled": True}
    eventually(lambda: held.items() <= node.use(name).items(), 30, explain=node.tenants)


def test_doctor_recommends_it_and_then_finds_it_well(node, before):
    assert before["advice"]["verdict"] == "warn" and "[default]" in before["advice"]["fact"]
    assert "install --host" in before["advice"]["remedy"]
    assert doctor(node)["verdict"] == "ok"


def test_a_program_that_does_not_use_the_gpu_loads_nothing_of_ours(node, before):
    assert plain_program(node) == before["sh"]


def test_a_service_under_a_rule_gets_its_slice_and_the_gate(node):
    script = 'sleep 600 | "$$@"'  # It launches until its input ends.
    sandboxed = ["DynamicUser=yes", "MemoryDenyWriteExecute=yes"]
    node.start_unit("train", CARD, "sh", "-c", script, "sh", *PROBE, properties=sandboxed)
    eventually(
        lambda: SLICE.format(4096) in node.journal("train"), explain=lambda: node.journal("train")
    )
    assert_on_the_gate(node, "train.service")
    node.systemctl("stop", "train")


def test_a_slurm_job_under_a_rule_gets_its_slice_and_the_gate(node):
    start_slurm(node)
    job = node.popen(
        "env",
        CARD,
        *AS_PERSON,
        "srun",
        "--chdir=/",
        "--immediate=30",
        *PROBE,
        stdin=PIPE,
        stdout=PIPE,
        stderr=PIPE,
    )
    assert job.stdout.readline() == SLICE.format(5120), (
        job.communicate(""),
        node.journal("slurmd"),
    )
    assert_on_the_gate(node, "job_1")
    job.communicate("", timeout=30)
    assert job.returncode == 0
    node.systemctl("kill", "--signal=KILL", "slurmd", "slurmctld")


def test_each_way_to_the_hosts_driver_leads_to_the_slice(node, ways):
    commands = {way: ways[way] for way in WAYS if way not in OWN_PATH}
    commands["libcuda.so"] = [*PROBE[:2], *NAMES]
    commands["its folder in LD_LIBRARY_PATH"] = [f"LD_LIBRARY_PATH={SYSTEM}", *PROBE]
    # As with an older glibc, and as the first release's guide had it.
    commands["the shim preloaded"] = [f"LD_PRELOAD={layout.CURRENT}/libgpuwarden-shim.so", *PROBE]
    got = {way: outcome(node, *command) for way, command in commands.items()}
    assert got == dict.fromkeys(commands, BY_DEFAULT)


def test_an_empty_environment(node):
    program = f"""
import ctypes, os
cuda, total = ctypes.CDLL("{CUDA}"), ctypes.c_size_t()
os.environ["GPUWARDEN_SIM"] = "{PATHS.simulator}"
print(cuda.cuInit(0), cuda.cuDeviceTotalMem_v2(ctypes.byref(total), 0), total.value >> 20)
"""
    assert node.run("env", "-i", sys.executable, "-c", program).stdout == "0 0 3072\n"


def test_it_composes_with_run(node, ways):
    commands = [
        *ways.values(),
        [*PROBE[:2], *NAMES],
        ["env", "-i", CARD, *PROBE],
        ["env", f"LD_LIBRARY_PATH={SYSTEM}", *PROBE],
    ]
    # Without the folder that `run` adds for the simulator, so that the cache is what finds it.
    script = "\n".join(["unset LD_LIBRARY_PATH", *map(shlex.join, commands)])
    done = node.run(*GPUWARDEN, "run", "--memory=2Gi", "--", "sh", "-c", script)
    assert (done.stdout, done.stderr) == (SLICE.format(2048) * len(commands), "")


def test_run_can_still_decline_the_shim(node):
    assert is_whole(
        node.cli("run", "--no-shim", "--memory=8Gi", "--", "env", "-u", "LD_LIBRARY_PATH", *PROBE)
    )


def test_a_system_accounts_monitor_sees_the_card_and_a_persons_sees_the_slice(node):
    watcher = (sys.executable, "-I", "-c", WATCHER)
    assert outcome(node, *AS_PERSON, *READING, *watcher) == "3072\n"
    whole = node.gpus()[0]["memory_total_bytes"] >> 20
    assert whole > 80_000  # So the agent is left alone too.
    for user in ("root", "daemon", "nobody"):
        assert int(outcome(node, "setpriv", f"--reuid={user}", *READING, *watcher)) == whole


def test_who_is_left_alone_and_what_status_says_of_them(node):
    node.write(str(layout.CONFIG), CONFIG.replace('"3Gi"', '"3Gi"\non_overrun = "warn"'))
    node.systemctl("reload", "gpuwarden")
    assert outcome(node, *AS_PERSON, *PROBE) == BY_DEFAULT
    for name in ("Xorg", "nvidia-cuda-mps-server", "slurmd", "nv-hostengine"):
        node.path(f"{PROGRAMS}/{name}").symlink_to("probe")
        assert is_whole(outcome(node, *AS_PERSON, f"{PROGRAMS}/{name}", *PROBE[1:])), name
    node.path(f"{PROGRAMS}/nvidia-smi").symlink_to("probe")
    smi = (f"{PROGRAMS}/nvidia-smi", *PROBE[1:])
    assert is_whole(outcome(node, *smi)) and outcome(node, *AS_PERSON, *smi) == BY_DEFAULT
    Path(shutil.copy(node.path(PROBE[0]), node.path(f"{PROGRAMS}/set-uid"))).chmod(0o4755)
    # A shim that obeyed this would say that no agent answers there.
    elsewhere = "GPUWARDEN_DIR=/run/elsewhere"
    assert is_whole(outcome(node, elsewhere, *AS_PERSON, f"{PROGRAMS}/set-uid", *PROBE[1:]))

    causes = {
        "leaves it alone": (f"{PROGRAMS}/Xorg", *PROBE[1:]),
        "GPUWARDEN_SHIM is off": ("GPUWARDEN_SHIM=off", *PROBE),
        "a path of its own": (f"LD_LIBRARY_PATH={PROGRAMS}/compat", *PROBE),
    }
    jobs = [
        node.popen("env", CARD, *command, stdin=PIPE, stdout=PIPE) for command in causes.values()
    ]
    for cause in causes:
        eventually(lambda cause=cause: cause in str(node.events("no_shim")), 30)
    assert all(is_whole(job.communicate("", timeout=30)[0]) for job in jobs)


def test_tools_that_take_the_caches_first_entry_get_the_driver(node):
    """As Apptainer's --nv does. NVIDIA's toolkit takes the one whose file has its version."""
    listed = re.findall(r"(?m)^\s*(\S+) \(.*\) => (.*)", node.run("ldconfig", "-p").stdout)
    first = dict(reversed(listed))
    for name in NAMES:
        for key in (name, f"{name}.1"):
            assert Path(first[key]).name == key
            assert node.run("realpath", first[key]).stdout == f"{SYSTEM}/{name}.580.1\n"


def test_a_new_driver_and_ldconfig(node):
    remove_driver(node)
    put_driver(node, "590.2")
    assert outcome(node, *PROBE) == BY_DEFAULT
    node.run("ldconfig")
    assert outcome(node, *PROBE) == BY_DEFAULT


def test_with_no_driver_programs_find_none_and_one_in_a_new_folder_is_followed(node):
    remove_driver(node)
    assert outcome(node, *PROBE) == NO_DRIVER
    node.run("ldconfig")
    eventually(lambda: "libcuda.so" not in node.run("ldconfig", "-p").stdout)
    eventually(lambda: node.show("ActiveState", "gpuwarden-host") == "inactive")

    put_driver(node, "600.3", "/usr/local/nvidia-600")
    node.write("/etc/ld.so.conf.d/nvidia.conf", "/usr/local/nvidia-600\n")
    node.run("ldconfig")
    eventually(lambda: outcome(node, *PROBE) == BY_DEFAULT)
    eventually(lambda: node.show("ActiveState", "gpuwarden-host") == "inactive")

    remove_driver(node, "/usr/local/nvidia-600")
    node.path("/etc/ld.so.conf.d/nvidia.conf").unlink()
    put_driver(node, "580.1")
    node.run("ldconfig")
    eventually(lambda: outcome(node, *PROBE) == BY_DEFAULT)
    eventually(lambda: node.show("ActiveState", "gpuwarden-host") == "inactive")


def test_with_the_agent_down_cuda_runs(node):
    node.systemctl("stop", "gpuwarden")
    done = node.run("env", CARD, *PROBE)
    assert is_whole(done.stdout) and "no agent answers" in done.stderr


def test_with_our_files_deleted_cuda_runs_and_nothing_complains(node, before):
    node.run("cp", "--archive", layout.LIBRARY, "/run/kept")
    node.run("rm", "--recursive", layout.LIBRARY)
    for variables in ([], [f"LD_LIBRARY_PATH={SYSTEM}"]):
        assert is_whole(outcome(node, *variables, *PROBE))
    assert plain_program(node) == before["sh"]
    assert node.run("ldconfig").stderr == ""
    assert is_whole(outcome(node, *PROBE))
    node.run("mv", "/run/kept", layout.LIBRARY)


def test_an_upgrade_keeps_it_and_uninstall_undoes_it_under_a_running_job(node, before):
    node.cli("install", "--simulate")
    job = node.popen("env", CARD, *PROBE, stdin=PIPE, stdout=PIPE)
    assert job.stdout.readline() == BY_DEFAULT
    node.cli("uninstall")
    assert loaders_files(node) == before["loader"]
    assert not node.path(layout.HOST).exists()
    assert node.show("ActiveState", layout.HOST_WATCH.name) == "inactive"
    assert is_whole(outcome(node, *PROBE))
    assert (job.communicate("", timeout=30)[0], job.returncode) == ("", 0)


def test_it_is_undone_if_the_loader_does_not_take_it(node):
    remove_driver(node)
    put_driver(node, "600.3", "/usr/local/nvidia-600")
    node.write("/etc/ld.so.conf", "/usr/local/nvidia-600\n")  # It includes no other file.
    node.run("ldconfig")
    was = loaders_files(node)
    refused = node.run(*GPUWARDEN, "install", "--host", "--no-start", check=False)
    assert refused.returncode == 1 and "was undone" in refused.stderr
    assert loaders_files(node) == was
