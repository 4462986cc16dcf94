"""One slice across processes that come, go, stop and fork, and across agents."""

import multiprocessing
import os
import random
import shutil
import signal
import sys
import time

import pytest

from gpuwarden.inject.hook import AUDITOR_NAME, LIBRARIES
from gpuwarden.load.cuda import Cuda
from memory.calls import MIB
from memory.loader import worker_report
from memory.remote import CONTEXT, REFUSED, Remote, serve
from memory.routes import ROUTES
from rig import SHIM
from waiting import eventually, stays

CAP = 4000
ROOM = CAP - CONTEXT


def churns() -> None:
    """Spend all its time inside the shim's hooks, holding at most 512 MiB."""
    cuda = Cuda()
    cuda.use_device()
    print("ready")
    while True:
        for take in ROUTES.values():
            take(cuda, 256 * MIB)()


def has_workers(method: str) -> None:
    """As a data loader's, its workers are started after it has used the GPU."""
    cuda = Cuda()
    cuda.use_device()
    cuda.allocate(1000 * MIB)
    context = multiprocessing.get_context(method)
    queue = context.SimpleQueue()
    # The driver lets no forked child use CUDA, so such a worker only lives and ends.
    target, arguments = (queue.put, (0,)) if method == "fork" else (worker_report, (queue,))
    for _ in range(2):
        worker = context.Process(target=target, args=arguments)
        worker.start()
        print(queue.get())
        worker.join()
    cuda.allocate((ROOM - 1000) * MIB)
    print("all refunded")


def forks_after_nvml() -> None:
    from memory.remote import nvml_memory

    nvml_memory()
    if os.fork() == 0:
        serve()
    os.wait()


def crowd(count: int) -> None:
    """Each child connects at the same moment, and says whether it sees the cap."""
    from ctypes import byref, c_size_t

    (start, go), (results, report) = os.pipe(), os.pipe()
    for _ in range(count):
        if os.fork() == 0:
            os.close(go)
            os.read(start, 1)
            cuda, total = Cuda(), c_size_t()
            deadline = time.monotonic() + 30  # A starved agent may answer late, never wrongly.
            while total.value != CAP * MIB and time.monotonic() < deadline:
                cuda.call("cuDeviceTotalMem_v2", byref(total), 0)
                time.sleep(0.02)
            os.write(report, b"y" if total.value == CAP * MIB else b"n")
            sys.stdin.read()
            os._exit(0)
    os.close(go)
    with os.fdopen(results, "rb") as answers:
        print(answers.read(count).count(b"y"))
    for _ in range(count):
        os.wait()


@pytest.mark.sanitized
def test_a_process_stopped_or_killed_anywhere_in_the_shim_holds_nobody_up(tenant):
    survivor, moments = tenant.start(), random.Random(3)
    for _ in range(3):
        victim = tenant.spawn(churns)
        assert victim.line() == "ready"
        for _ in range(8):
            victim.process.send_signal(signal.SIGCONT)
            time.sleep(moments.uniform(0, 0.02))
            victim.process.send_signal(signal.SIGSTOP)
            assert survivor("take(2000), give_back()") == (True, None)
            assert survivor("take(3000)") == REFUSED
        victim.process.kill()
        victim.process.wait()
        eventually(lambda: survivor(f"take({ROOM}), give_back()") == (True, None))


@pytest.mark.parametrize(
    ("method", "free"),
    [("fork", 0), *((method, ROOM - 1500 - CONTEXT) for method in ("spawn", "forkserver"))],
)
def test_workers_inherit_no_charge_and_are_each_limited(tenant, method, free):
    job = tenant.spawn(has_workers, method)
    assert [job.line() for _ in range(3)] == [str(free), str(free), "all refunded"]


@pytest.mark.sanitized
def test_the_child_of_a_fork_gets_a_slot_of_its_own(tenant):
    child = Remote(tenant.spawn(forks_after_nvml))
    assert child("take(3000)") is True and child("take(1000)") == REFUSED
    eventually(lambda: [p["has_shim"] for p in tenant.use().get("processes", [])] == [True])


def test_three_hundred_processes_start_together_and_make_no_context(tenant):
    job = tenant.spawn(crowd, 300)
    assert job.line() == "300"
    assert not tenant.host("nvml_processes()")
    assert tenant.start()(f"take({ROOM})") is True
    job.process.stdin.close()
    assert job.process.wait(30) == 0


def test_contexts_made_at_once_never_pass_the_cap(tenant):
    processes = [tenant.start(None) for _ in range(10)]
    for process in processes:
        process.job.say("cuda.use_device() > 0")
    answers = [process.job.line() for process in processes]
    assert answers.count("True") == CAP // CONTEXT and tenant.shown() <= CAP


def test_the_agents_cap_holds_whatever_the_environment_or_the_nesting(tenant):
    larger = {"CUDA_DEVICE_MEMORY_LIMIT": "90000m", "GPUWARDEN_DEFAULT__MEMORY": "90Gi"}
    first = tenant.start(inside="a/b", **larger)
    assert first("total(), take(3000)") == (CAP, True)
    # As after an SSH login, nothing brings the shim, so the kill is what is left.
    bare = tenant.spawn(serve, shim=False, inside="ssh")
    assert bare.process.wait(10) == -signal.SIGKILL and first.job.is_alive()


def test_with_no_socket_there_is_one_line_and_no_limit(tenant, tmp_path):
    process = tenant.start(None, GPUWARDEN_DIR=str(tmp_path))
    assert process("total(), nvml_memory()[0][1]") == (199_400, 200_000)
    output, errors = process.job.process.communicate(timeout=30)
    [line] = errors.splitlines()
    assert not output and "no agent answers" in line and str(tmp_path) in line


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_the_cap_holds_and_the_dead_are_refunded_while_the_agent_is_away(lone_tenant, number):
    first, second = lone_tenant.start(), lone_tenant.start()
    assert second("take(2000), info()[0]") == (True, ROOM - CONTEXT - 2000)
    lone_tenant.rig.agent.send_signal(number)
    assert first("take(1000)") == REFUSED
    assert first("take(900), give_back(), take(900, 'vmm'), give_back()")[2] is True
    freed_later = "free_async(cuda, cuda.allocate(900 * MIB)) or cuda.synchronize()"
    assert first(f"any({freed_later} for _ in range(5))") is False
    second.job.process.kill()
    second.job.process.wait()
    assert first(f"take({ROOM})") is True and first("take(2)") == REFUSED


@pytest.mark.sanitized
def test_an_upgrade_under_running_tenants_keeps_them_and_their_limits(lone_tenant, tmp_path):
    rig, installed = lone_tenant.rig, tmp_path / SHIM.name
    for name in LIBRARIES:
        shutil.copy(SHIM.with_name(name), tmp_path)
    copies = {"LD_AUDIT": str(tmp_path / AUDITOR_NAME)}
    running, stopped = lone_tenant.start(**copies), lone_tenant.start(**copies)
    running("take(1000, 'managed')")
    stopped("take(1500)")
    eventually(lambda: lone_tenant.use().get("memory_bytes") == (2500 + 2 * CONTEXT) * MIB)
    # Over its cap and unable to call the new agent, it could be taken for one with no shim.
    lone_tenant.set(memory="2000Mi", drain=True)
    stopped.job.process.send_signal(signal.SIGSTOP)
    rig.stop_agent()
    installed.unlink()  # As pip does.
    installed.write_text("another version")
    lone_tenant.restart()
    assert stays(stopped.job.is_alive, 2)
    assert running("take(2)") == REFUSED
    lone_tenant.set(memory="5000Mi")
    assert running("info()") == (5000 - 2500 - 2 * CONTEXT, 5000)
    stopped.job.process.send_signal(signal.SIGCONT)
    eventually(lambda: stopped("info()") == (5000 - 2500 - 2 * CONTEXT, 5000))


def test_what_was_granted_while_the_agent_hung_is_not_killed_for(lone_tenant):
    first = lone_tenant.start()
    first("take(3000)")
    assert stays(first.job.is_alive, 1.2)  # Past the agent's own start.
    lone_tenant.rig.agent.send_signal(signal.SIGSTOP)
    late = lone_tenant.start()
    assert late("take(5000)") is True
    lone_tenant.rig.agent.send_signal(signal.SIGCONT)
    assert stays(lambda: late.job.is_alive() and first.job.is_alive(), 4)
    assert late("take(2)") == REFUSED
