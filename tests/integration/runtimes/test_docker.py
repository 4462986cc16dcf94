"""What the shim's way into containers must cope with, and the agent's comings and goings."""

import json
import os
import shlex
import signal
import sys
from functools import partial

import pytest

from gpuwarden.install import layout
from manual import examples
from rig import GPUWARDEN
from runtimes.bed import BEYOND_CAP, DEFAULT_CORES, GPU_VARIABLES, NO_SHIM, PATHS, cores, memory
from runtimes.images import OWN_PRELOAD, reference
from waiting import eventually

SHIM = "/.gpuwarden/libgpuwarden-shim.so"
# NVIDIA's is in no registry that the tests use. This chooses the next runtime as that does.
NVIDIA_RUNTIME = f"""#!{sys.executable} -IS
import os, shutil, sys, tomllib
with open("{layout.NVIDIA_CONFIG}", "rb") as file:
    listed = tomllib.load(file)["nvidia-container-runtime"]["runtimes"]
runtime = next(filter(None, map(shutil.which, listed)))
os.execv(runtime, [runtime, *sys.argv[1:]])
"""
AUDITOR = "/.gpuwarden/libgpuwarden-audit.so"


@pytest.fixture(scope="module")
def runtime():
    return "docker"


def test_the_guides_commands_print_what_it_shows(bed, request):
    stand_ins = {
        "--gpus all": shlex.join(["--network=host", *bed.gpu_flags()]),
        "my-image": f"{reference('glibc')} tenant work 100",
        "sudo gpuwarden": shlex.join(GPUWARDEN),
    }
    for example in examples("docs/guide/containers.md"):
        if "apptainer" in (command := example.command):  # test_apptainer.py runs it.
            continue
        for shown, stand_in in stand_ins.items():
            command = command.replace(shown, stand_in)
        example.check(bed.sandbox.run("sh", "-c", command).stdout)
        if command.startswith("docker run"):
            name = command.partition("--name")[2].split()[0]
            request.addfinalizer(partial(bed.engine.remove, name))
            eventually(partial(bed.use, name), 20)
    assert bed.use("train")["memory_limit_bytes"] == 20 << 30
    assert bed.use("typo")["limits"]["cores"] == DEFAULT_CORES


def test_an_exec_with_no_environment_and_no_root_is_on_the_gate(bed):
    container = bed.idle("login", cores(30), memory("2Gi"))
    # The simulator's own two variables stand for a driver, which needs none.
    tenant = f"env -i {' '.join(GPU_VARIABLES)} /bin/tenant allocate 3000 work 4"
    script = f"exec {tenant} > {container.report_file}"
    container.exec("sh", "-c", script, flags=("--detach", "--user=1234:1234"))

    bed.settles({container: 30}, within=3, seconds=0.7)
    assert container.use()["enforcement"] == "gate"
    assert container.reports("granted") == [{"granted": False, "total_mib": 2048}]
    assert "Uid:\t1234\t" in container.proc_file("status")


def test_a_deeply_bound_plug_in_gets_the_slice_with_no_environment(bed):
    container = bed.idle("deep", memory("2Gi"))
    done = container.exec("env", "-i", *GPU_VARIABLES, "/bin/deep", "allocate", "3000")
    assert (done.stdout, done.stderr) == ('{"granted": false, "total_mib": 2048}\n', "")


def test_limits_hold_across_an_agent_restart_and_new_processes_find_the_new_agent(bed):
    container = bed.run("survivor", cores(60), memory("4Gi"))
    container.await_throttling("gate")
    bed.cli("set", "survivor", "--cores", "30")
    bed.settles({container: 30}, within=3, seconds=0.5)

    bed.stop_agent(signal.SIGKILL)
    try:
        bed.settles({container: 30}, within=3, seconds=0.5)
    finally:
        bed.start_agent()

    container.await_throttling("gate")
    assert container.use()["limits"]["cores"] == 30
    bed.cli("set", "survivor", "--cores", "50", "--memory", "3Gi")
    assert container.allocate(2500) == {"granted": False, "total_mib": 3072}
    bed.settles({container: 50}, within=3, seconds=0.5)


def test_containers_that_were_running_before_the_agent_are_found(bed):
    bed.stop_agent()
    try:
        gated, paused = bed.run("gated", cores(30)), bed.run("paused", cores(20), NO_SHIM)
        eventually(lambda: gated.done_ms() and paused.done_ms())
    finally:
        bed.start_agent()

    gated.await_throttling("gate")
    paused.await_throttling("pause")
    bed.settles({gated: 30, paused: 20}, within=6)
    assert "GPUWARDEN_SHIM is off" in paused.why_no_shim()


def test_nvidias_runtime_gives_the_shim_once_install_has_seen_it(bed):
    sandbox, program = bed.sandbox, "/usr/bin/nvidia-container-runtime"
    sandbox.write(program, NVIDIA_RUNTIME)
    sandbox.path(program).chmod(0o755)
    sandbox.write(str(layout.NVIDIA_CONFIG), '[nvidia-container-runtime]\nruntimes = ["runc"]\n')
    settings = json.loads(sandbox.path(layout.DOCKER_CONFIG).read_text())
    settings["runtimes"]["nvidia"] = {"path": program}
    sandbox.write(str(layout.DOCKER_CONFIG), json.dumps(settings))
    sandbox.run("sh", "-c", "kill -HUP $(cat /run/docker.pid)")
    eventually(
        lambda: '"nvidia"' in sandbox.run("docker", "info", "-f", "{{json .Runtimes}}").stdout
    )
    flags = ("--runtime=nvidia", cores(30), memory("2Gi"))
    assert "no hook put the shim" in bed.run("before", *flags).why_no_shim()

    bed.cli("install", "--no-start")
    container = bed.run("after", *flags, command="tenant allocate 3000 work 4")
    container.await_throttling("gate")
    assert container.reports("granted") == [{"granted": False, "total_mib": 2048}]


@pytest.mark.parametrize("hook", ["on", "off"])
def test_the_shim_alone_can_be_mounted_and_preloaded_by_hand(bed, hook):
    flags = (
        bed.engine.bind(layout.CURRENT / "libgpuwarden-shim.so", "/lib/shim.so", "ro"),
        bed.engine.bind(PATHS.for_containers, "/.gpuwarden/run", "ro"),
        *("--env=LD_PRELOAD=/lib/shim.so", f"--env=GPUWARDEN_SHIM={hook}"),
    )
    container = bed.run(f"by-hand-{hook}", cores(30), memory("2Gi"), *flags, command=BEYOND_CAP)
    container.await_slice_and_gate(2048)
    assert container.allocate(500)["granted"]


def test_a_read_only_root_gets_the_shim(bed):
    container = bed.idle("read-only", memory("2Gi"), "--read-only")
    assert container.allocate(3000) == {"granted": False, "total_mib": 2048}
    assert "Read-only" in container.exec("touch", "/etc/new", check=False).stderr


def test_an_images_own_preload_is_kept_and_can_be_added_to(bed):
    container = bed.run("preloading", cores(30), image="preloading")
    container.await_throttling("gate")
    assert OWN_PRELOAD in container.proc_file("maps")
    listed = container.exec("sh", "-c", "cd /etc; echo more >> ld.so.preload; cat ld.so.preload")
    assert listed.stdout.split() == [OWN_PRELOAD, SHIM, AUDITOR, "more"]


def test_a_static_image_starts_in_silence(bed):
    done = bed.idle("static", cores(30), image="static").exec("cat", "/etc/ld.so.preload")
    assert (done.stdout.split(), done.stderr) == ([SHIM, AUDITOR], "")


def test_a_musl_image_starts_and_falls_to_pause(bed):
    container = bed.run("musl", cores(30), image="musl")
    container.await_throttling("pause")
    assert "built on musl" in container.why_no_shim()
    bed.settles({container: 30}, within=6)


def traces_in(container) -> list[str]:
    listings = container.exec("sh", "-c", "ls -a / /etc; cat /proc/mounts").stdout.splitlines()
    return [line for line in listings if ".gpuwarden" in line or "preload" in line]


def test_a_container_with_no_sign_of_a_gpu_or_that_opts_out_is_untouched(bed):
    assert traces_in(bed.idle("with-gpu"))
    assert not traces_in(bed.idle("plain", gpu=False))
    assert not traces_in(bed.idle("opted-out", NO_SHIM))


def test_a_container_sees_only_the_shims_socket_and_cannot_write_to_our_mounts(bed):
    container = bed.idle("curious", cores(30))
    sockets = container.exec("find", "/", "-path", "/proc", "-prune", "-o", "-type", "s", "-print")
    ours = [path for path in sockets.stdout.split() if "/sim/" not in path]
    assert ours == ["/.gpuwarden/run/shim-v2.sock"]
    for path in (PATHS.for_containers, PATHS.shim_link):
        assert b":container_file_t:" in os.getxattr(bed.sandbox.path(path), "security.selinux")
    for path in (SHIM, AUDITOR, "/.gpuwarden/new", "/.gpuwarden/run/new"):
        assert "Read-only" in container.exec("sh", "-c", f": >> {path}", check=False).stderr
    assert "Read-only" in container.exec("rm", "-f", ours[0], check=False).stderr


def test_an_unreadable_label_raises_an_event_and_the_default_applies(bed):
    container = bed.run("misspelt", cores("thirty"))
    container.await_throttling("gate")
    (event,) = (e for e in bed.events("limit_unreadable") if e["tenant"] == "misspelt")
    assert "gpuwarden.io/cores" in event["message"]
    assert container.tenant()["limits"]["sources"] == {"cores": "default"}
    bed.settles({container: DEFAULT_CORES}, within=3, seconds=0.5)
