"""A short soak, and proof that its checks see real faults."""

import math
import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

from checkout import SUPPORT
from gpuwarden.sim import SimulatedGpu
from needs import need_root
from rig import MOUNTS
from servers import need_servers
from stress import swap_tenants
from stress.checks import WARM_AFTER_SECONDS, Checks, Patience, Tenant
from waiting import eventually
from workers import Load, Workers


def test_a_short_soak():
    """In a process of its own, since it makes a mount namespace."""
    need_root()
    need_servers()
    command = [sys.executable, "-m", "stress.soak", "--seconds", "20", "--seed", "1"]
    environment = os.environ | {"PYTHONPATH": f"{SUPPORT}:{SUPPORT.parent}"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for what in (
        "limit changes",
        "wrapped jobs",
        "overrunners ended",
        "scheduler killed",
        "scheduler hung",
        "swap: moves in",
        "swap: rounds",
    ):
        assert re.search(rf"^ *[1-9]\d* {what}", done.stdout, re.MULTILINE), done.stdout


def test_each_check_fails_on_its_fault_and_on_nobody_else(rig):
    rig.environment["PYTHONPATH"] = str(Path(__file__).with_name("leaky"))
    config = f'[[tenant]]\ncgroup = "{rig.cgroup()}/*"\nmemory = "4Gi"\non_overrun = "warn"\n'
    rig.start_agent(config=config, gpus=[SimulatedGpu()] * 2, afresh=True)
    checks, starter, workers = Checks(rig, Patience(1.5, 0.2, 0.5, 0.5, 0)), Workers(rig), {}

    def start(name: str, load: Load = Load(extra_mib=2), gpu: int = 0) -> Tenant:  # noqa: B008
        shim = load.role != "overrun"
        workers[name] = starter.in_cgroup(rig.cgroup(name), gpu, load, shim=shim)
        checks.tenants.append(Tenant(name, [workers[name]], 4096, shim, name))
        return checks.tenants[-1]

    for name in ("well", "stopped", "frozen", "killed", "crashed"):
        start(name)
    stuck = start("stuck", Load(kernel_us=10**9), gpu=1)
    start("overrunner", Load(extra_mib=8192, role="overrun"))  # The agent was told to spare it.
    forgotten = start("forgotten")
    eventually(lambda: all(rig.use(name, worker.gpu) for name, worker in workers.items()))

    size = checks.size()
    checks.logs_clean()
    checks.limits_kept()
    assert not checks.faults
    rig.agent.send_signal(signal.SIGUSR1)
    eventually(lambda: "on purpose" in rig.log())
    start("more")  # To the checks, its pages in the scheduler are a leak.
    eventually(lambda: rig.use("more"))
    grown = checks.size()
    workers["overrunner"].signal(signal.SIGUSR1)
    workers["stopped"].signal(signal.SIGSTOP)
    (MOUNTS.folder(rig.cgroup("frozen")) / "cgroup.freeze").write_text("1")
    workers["killed"].signal(signal.SIGKILL)
    workers["crashed"].signal(signal.SIGUSR2)
    # As if the agent had acknowledged these and then dropped them.
    forgotten.overrides, checks.gpu_overrides[1] = {"memory": "5Gi"}, {"policy": "elastic"}

    eventually(lambda: workers["stopped"].held() and workers["frozen"].held())
    checks.all_run_again()
    assert checks.faults.keys() == {("stopped", "stopped"), ("frozen", "frozen")}
    checks.faults.clear()  # The watch on progress must find these two by itself.

    forgotten.fixed_share = 2
    checks.shares_in_force()
    stuck.fixed_share = 100
    checks.witnesses_go_on(time.monotonic() + 1)
    start("lifted").cap_mib = 1024
    eventually(lambda: workers["lifted"].report().card_mib)
    checks.no_cap_lifted()
    checks.tenants.pop()
    checks.no_growth(size, grown, WARM_AFTER_SECONDS)
    checks.limits_kept()
    checks.logs_clean()
    (rig.directory / "agent.log").write_text("")  # The fixture would fail on it too.
    expected = {
        ("stopped", "stopped"),
        ("frozen", "frozen"),
        ("no progress", "stuck"),
        ("fence shut", "stuck"),
        ("wrong kill", "killed"),
        ("crash", "crashed"),
        ("missed kill", "overrunner"),
        ("limit lost", "forgotten"),
        ("limit lost", "GPU 1"),
        ("cap not in force", "forgotten"),
        ("share not in force", "forgotten"),
        ("cap lifted", "lifted"),
        ("growth", "memory"),
        ("growth", "descriptors"),
        ("growth", "threads"),
        ("growth", "scheduler's descriptors"),
        ("traceback", "agent.log"),
    }
    eventually(lambda: checks.watch() or checks.faults.keys() >= expected)
    assert checks.faults.keys() == expected


def test_each_check_of_the_swap_card_fails_on_its_fault(rig, tmp_path):
    roomy = replace(swap_tenants.CARD, memory_mib=1024, link_gbps=1)
    too_small = replace(roomy, memory_mib=256 + 12)
    rig.start_agent(config=swap_tenants.rules(rig), gpus=[roomy, too_small])
    checks = Checks(rig, Patience())
    tenants = swap_tenants.SwapTenants(rig, checks, tmp_path, patience=math.inf)
    spoilt, killed, stopped, refused = (
        tenants.start("swap", ["plain"], rest=0.5, seed=1, gpu=gpu) for gpu in (0, 0, 0, 1)
    )
    eventually(lambda: all(each.workers[0].report()[0] for each in (spoilt, killed, stopped)), 30)
    spoilt.signal(signal.SIGUSR1)
    killed.signal(signal.SIGKILL)
    stopped.signal(signal.SIGSTOP)
    expected = {
        ("wrong byte", spoilt.name),
        ("wrong kill", killed.name),
        ("wrong refusal", refused.name),
    }
    eventually(lambda: tenants.watch() or checks.faults.keys() >= expected)
    assert checks.faults.keys() == expected
    tenants.kill(refused)
    tenants.patience = 0.5
    eventually(lambda: tenants.watch() or ("left waiting", stopped.name) in checks.faults)
