"""Idle tenants, with real shims. The cases run at once, each on a card of its own."""

import ctypes
import os
import pty
import select
import signal
import time

import pytest

from gpuwarden.load.cuda import Cuda
from gpuwarden.sim import SimulatedGpu
from memory.remote import Remote, serve
from memory.swapping import BIG, CARD, CONTEXT_MIB
from needs import missing
from rig import Rig
from waiting import at_once, eventually, stays

RULES = {
    "swap": 'idle_after = "2s"\non_idle = "swap"',
    "term": 'idle_after = "2s"\non_idle = "term"\ngrace_seconds = 1',
    "gated": 'idle_after = "2s"\ncores = 30',
    "plain": "",
}
OWNER = 61_019  # no account


def start_agent(rig, *flags, cards):
    rules = (f'[[tenant]]\ncgroup = "{rig.cgroup()}/{k}-*"\n{text}\n' for k, text in RULES.items())
    rig.start_agent(*flags, config="".join(rules), gpus=cards)


def spawn(rig, name, gpu, function=serve, *arguments, shim=True):
    variables = (rig.shim() if shim else {}) | {"CUDA_VISIBLE_DEVICES": str(gpu)}
    return rig.spawn(function, *arguments, cgroup=rig.cgroup(name), **variables)


def said(rig, kind, name):
    return [event for event in rig.events(kind) if name in event["tenant"]]


def use_of(rig, name):
    return next((t["gpus"][0] for t in rig.tenants() if name in t["name"] and t["gpus"]), {})


def works(nanoseconds: int, rest: float, times: int = 10**6, uid: int | None = None) -> None:
    if uid:
        signal.signal(signal.SIGTERM, lambda *_: print("SIGTERM"))
        os.setresuid(uid, uid, 0)
        ctypes.CDLL(None).setfsuid(0)  # The checkout may be closed to others.
    cuda = Cuda()
    cuda.use_device(0)
    for _ in range(times):
        cuda.launch(cuda.kernel(), nanoseconds)
        time.sleep(rest)
    time.sleep(600)


def forks_a_worker() -> None:
    cuda = Cuda()
    cuda.use_device(0)
    cuda.allocate(32 << 20)
    # With no handlers of forks, so that the worker keeps the simulated driver's socket too.
    if worker := ctypes.PyDLL(None).syscall({"x86_64": 57, "aarch64": 220}[os.uname()[4]], 17, 0):
        print(worker)
    time.sleep(600)


def an_idle_notebook_leaves_and_its_next_cell_is_right(rig, gpu):
    notebook = Remote(spawn(rig, "swap-notebook", gpu))
    notebook(f"data.add({BIG})")
    eventually(lambda: said(rig, "swap_out", "swap-notebook"), 15)
    assert use_of(rig, "swap-notebook")["swap"]["resident_bytes"] == CONTEXT_MIB << 20
    # With no shim it cannot ask for room, and this fits only if the notebook has really left.
    job = Remote(spawn(rig, "plain-job", gpu, shim=False))
    assert job("take(320)") is True
    assert stays(lambda: len(said(rig, "idle_swap", "swap-notebook")) == 1, 3.5)
    job("give_back()")
    assert notebook("data.is_intact()") is True
    eventually(lambda: use_of(rig, "swap-notebook")["idle_seconds"] < 2)


def beside_a_trainer_light_work_is_told_from_none(rig, gpu):
    spawn(rig, "plain-trainer", gpu, works, 200_000_000, 0.19)
    spawn(rig, "term-light", gpu, works, 1000, 0.4)
    spawn(rig, "gated-idle", gpu, works, 1000, 0, 1)
    spawn(rig, "gated-held", gpu, works, 10**9, 0, 30)
    eventually(lambda: said(rig, "idle_warning", "gated-idle"), 15)
    assert stays(lambda: (use_of(rig, "term-light").get("idle_seconds") or 0) < 2, 4)
    assert not any(said(rig, "idle_warning", name) for name in ("term-light", "gated-held"))
    assert len(said(rig, "idle_warning", "gated-idle")) == 1


def an_owner_is_told_before_the_end(rig, gpu):
    ours, theirs = pty.openpty()
    os.fchown(theirs, OWNER, -1)
    job = spawn(rig, "term-idle", gpu, works, 1000, 0, 1, OWNER)
    assert select.select([ours], [], [], 20)[0] and job.is_alive()
    assert b"will be ended in 2s unless it uses the GPU" in os.read(ours, 4096)
    assert job.line() == "SIGTERM" and job.process.wait(10) == -signal.SIGKILL
    (notice,), (end,) = (said(rig, kind, "term-idle") for kind in ("idle_warning", "idle_term"))
    assert end["time"] - notice["time"] > 1.9 and notice["terminal_told"]
    os.close(ours)
    os.close(theirs)


def one_long_kernel_is_work(rig, gpu):
    job = spawn(rig, "term-long", gpu, works, 60 * 10**9, 0, 1)
    assert stays(lambda: job.is_alive() and not said(rig, "idle_warning", "term-long"), 7)


def without_the_shim_nothing_is_ended_or_moved(rig, gpu):
    jobs = [spawn(rig, f"{k}-bare", gpu, works, 1000, 0, 1, shim=False) for k in ("term", "swap")]
    eventually(lambda: (use_of(rig, "term-bare").get("idle_seconds") or 0) > 6, 20)
    (spared,), (kept,) = (said(rig, "idle_warning", f"{k}-bare") for k in ("term", "swap"))
    assert "not ended, since no shim" in spared["message"] and jobs[0].is_alive()
    assert "cannot be swapped out" in kept["message"]


def status_names_the_workers_of_a_dead_parent(rig, gpu):
    parent = spawn(rig, "plain-parent", gpu, forks_a_worker)
    worker = int(parent.line())
    eventually(lambda: (use_of(rig, "plain-parent").get("idle_seconds") or 0) >= 1, 15)
    os.kill(parent.pid, signal.SIGKILL)

    def leftovers():
        return rig.client.request("GET", "/v1/gpus")["gpus"][gpu]["leftovers"]

    eventually(leftovers, 15)
    assert f"workers keep its {32 + CONTEXT_MIB} MiB: pid {worker}" in " ".join(
        rig.cli("status").stdout.split()
    )
    os.kill(worker, signal.SIGKILL)
    eventually(lambda: not leftovers())


def a_dry_run_touches_nothing(_rig, _gpu):
    with Rig() as rig:
        start_agent(rig, "--dry-run", cards=[SimulatedGpu()])
        job = spawn(rig, "term-dry", 0, works, 1000, 0, 1)
        eventually(lambda: said(rig, "idle_term", "term-dry"), 20)
        assert said(rig, "idle_term", "term-dry")[0]["message"].startswith("dry run")
        assert stays(job.is_alive, 2.2)


CASES = [
    an_idle_notebook_leaves_and_its_next_cell_is_right,
    beside_a_trainer_light_work_is_told_from_none,
    an_owner_is_told_before_the_end,
    one_long_kernel_is_work,
    without_the_shim_nothing_is_ended_or_moved,
    status_names_the_workers_of_a_dead_parent,
    a_dry_run_touches_nothing,
]


@pytest.fixture(scope="module")
def failures():
    if os.geteuid():
        missing("root")

    def outcome(case):
        try:
            return case(rig, CASES.index(case))
        except Exception as error:
            return error

    with Rig() as rig:
        start_agent(rig, cards=[CARD] * (len(CASES) - 1))
        return dict(zip(CASES, at_once(outcome, CASES), strict=True))


@pytest.mark.parametrize("case", CASES)
def test_idle(failures, case):
    if failures[case]:
        raise failures[case]
