"""Checks of the driver and the kernel."""

import asyncio
import os
from collections.abc import Iterator
from pathlib import Path

from gpuwarden.doctor.findings import Finding, fail, ok, warn
from gpuwarden.errors import UserError
from gpuwarden.gpu.survey import CardSurvey, survey
from gpuwarden.host import cgroupfs
from gpuwarden.host.mps import MPS_PROGRAMS
from gpuwarden.host.procfs import Process, in_host_pid_namespace
from gpuwarden.host.worker import Worker
from gpuwarden.node.missing_shim.causes import OLDEST_DRIVER

NVML_PATIENCE = 20.0


def check_driver() -> Iterator[Finding]:
    try:
        found = asyncio.run(Worker("nvml").call(survey, NVML_PATIENCE))
    except TimeoutError:
        yield fail("driver", "NVML does not answer", "look for XID errors in `dmesg`, and reboot")
        return
    except UserError as error:
        fact, _, remedy = str(error).partition("; ")
        # That flag is the agent's; doctor follows whichever driver the agent uses.
        yield fail("driver", fact, remedy.replace("--simulate", "`gpuwarden agent --simulate`"))
        return
    yield judge_version(found.driver)
    for index, card in enumerate(found.cards):
        yield from judge_card(index, card)


def judge_version(version: str) -> Finding:
    major = version.partition(".")[0]
    if major.isdecimal() and int(major) >= OLDEST_DRIVER:
        return ok("driver", f"version {version}")
    fact = f"version {version}: the shim only forwards, so tenants are paused and killed instead"
    return warn("driver", fact, f"install driver {OLDEST_DRIVER} or later")


def judge_card(index: int, card: CardSurvey) -> Iterator[Finding]:
    gpu = f"GPU {index} ({card.name})"
    if card.listing_error:
        fact = f"{gpu} cannot be read: {card.listing_error}"
        yield fail("driver", fact, "check it with nvidia-smi, as root")
    elif card.in_mig_mode:
        fact = f"{gpu} is divided by MIG, so shares rest on the shim's own accounting"
        remedy = "give every tenant the shim, with `gpuwarden run` or the container hook"
        yield warn("MIG", fact, remedy)
    elif card.sampling_error:
        fact = f"{gpu} gives no use by process ({card.sampling_error}), so shares go unchecked"
        yield fail("sampling", fact, "use a Maxwell or later card, outside a vGPU guest")
    else:
        yield ok("sampling", f"{gpu} gives use by process, and is not in MIG mode")


def check_mps() -> Iterator[Finding]:
    pids = (int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdecimal())
    if server := next((p for p in pids if Process(p, 0).executable_name() in MPS_PROGRAMS), None):
        fact = (
            f"running (pid {server}), so its clients' shares are steered by the shim's own "
            "accounting, and none is killed for its memory"
        )
        remedy = "give every client the shim, with `gpuwarden run` or the container hook"
        yield warn("MPS", fact, remedy)
    else:
        yield ok("MPS", "not running" if os.geteuid() == 0 else "not running as this user")


def check_pid_namespace() -> Iterator[Finding]:
    if in_host_pid_namespace():
        yield ok("PID namespace", "the host's")
    else:
        fact = "not the host's, so an agent here cannot see other containers' processes"
        yield fail("PID namespace", fact, "run on the host, or with --pid=host")


def check_cgroups() -> Iterator[Finding]:
    mounts, without = cgroupfs.CgroupMounts.discover(), "jobs on a terminal cannot be paused"
    if mounts.unified is None:
        remedy = "boot with systemd.unified_cgroup_hierarchy=1"
        yield warn("cgroups", f"v1 only, so {without}", remedy)
        return
    own = cgroupfs.membership(os.getpid()).get(cgroupfs.UNIFIED, "/")
    probe = mounts.folder(own) / f"gpuwarden-doctor-{os.getpid()}"
    try:
        probe.mkdir()
        has_freezer = (probe / "cgroup.freeze").exists()
        probe.rmdir()
    except OSError as error:
        fact = f"none can be made ({error.strerror}), so {without}"
        yield warn("cgroups", fact, f"run as root, with {mounts.unified} writable")
        return
    if has_freezer:
        yield ok("cgroups", f"{'hybrid' if mounts.legacy else 'v2'}, with the v2 freezer")
    else:
        yield warn("cgroups", f"no v2 freezer, so {without}", "use Linux 5.3 or later")
