"""The installed unit under real systemd, with tenants that are not root in units of their own."""

import os
import re
import shlex
import shutil
import sys
import sysconfig
from functools import partial
from pathlib import Path

import pytest

import gpuwarden
from checkout import CHECKOUT
from gpuwarden.host.procfs import find_process
from gpuwarden.install import layout
from install.booted import NOT_ROOT, PATHS, SHIM
from logs import expect_no_crash
from rig import GPUWARDEN
from server_pages import ONE_SERVER, OPERATING, commands, config, substituted
from settling import measure, settles
from waiting import eventually, stays

SHARE, CAP = 10, "3Gi"
# In a process group of its own, which is frozen rather than signalled.
AS_A_JOB = ("bash", "-c", 'set -m; "$$@" & wait', "bash")
WATCHDOG_SECONDS = 3
HOLD = "/run/hold-the-start"
# Lets a test look at the node between a stop and the next start, however slow the machine is.
HOLDABLE = f"ExecStartPre=/bin/sh -c 'while [ -e {HOLD} ]; do sleep 0.02; done'\nRestartSec=0"


@pytest.fixture(scope="module")
def service(booted):
    booted.start_simulator()
    booted.run("groupadd", "--force", "gpuwarden")
    booted.drop_in("holdable", HOLDABLE)
    booted.cli("install", "--simulate")
    yield booted
    expect_no_crash(booted.journal())


@pytest.fixture(scope="module")
def tenants(service):
    """One on each way of being held. Their limits are live ones, which no config would restore."""
    started = {
        "gate": service.start_tenant("gated", "busy()", **SHIM),
        "signals": service.start_tenant("signalled", "busy()"),
        "freezer": service.start_tenant("frozen", "busy()", through=AS_A_JOB),
    }
    for tenant in started.values():
        tenant.set(cores=SHARE, memory=CAP)
    return started


@pytest.fixture
def held(service, tenants):
    """The tenants, throttled before the test and again after it."""
    assert_held(tenants)
    sockets = service.path(PATHS.for_containers).stat().st_ino
    yield tenants
    service.path(HOLD).unlink(missing_ok=True)
    assert_held(tenants)
    assert service.path(PATHS.for_containers).stat().st_ino == sockets


def assert_held(tenants):
    eventually(lambda: all(tenant.use().get("throttled") for tenant in tenants.values()), 30)
    for way, tenant in tenants.items():
        wanted = "gate" if way == "gate" else "pause"
        eventually(lambda tenant=tenant, wanted=wanted: tenant.use()["enforcement"] == wanted, 30)
        limits = tenant.use()["limits"]
        assert (limits["cores"], limits["memory"]) == (SHARE, CAP)
    eventually(tenants["signals"].is_stopped)
    eventually(tenants["freezer"].is_frozen)


def assert_all_run_until_it_is_back(service, tenants):
    """Needs the next start to be held."""
    eventually(lambda: service.show("SubState") == "start-pre", 30)
    before = {tenant: tenant.busy_seconds() for tenant in tenants.values()}
    assert stays(lambda: not any(t.is_stopped() or t.is_frozen() for t in before), 0.3)
    eventually(lambda: all(tenant.busy_seconds() > busy for tenant, busy in before.items()))
    service.path(HOLD).unlink()
    eventually(lambda: service.show("ActiveState") == "active", 30)


def hang_mid_stop(service, tenants):
    """Stop the whole unit at an instant when a tenant is frozen, which only the unit can undo."""

    def caught() -> bool:
        service.systemctl("kill", "--signal=STOP", "gpuwarden")
        if stays(tenants["freezer"].is_frozen, 0.1):
            return True
        service.systemctl("kill", "--signal=CONT", "gpuwarden")
        eventually(tenants["freezer"].is_frozen)
        return False

    eventually(caught, 30)


def test_the_unit_verifies_is_enabled_and_scores_as_documented(service):
    verified = service.run("systemd-analyze", "verify", "--recursive-errors=no", layout.UNIT)
    assert verified.stderr == ""
    assert service.systemctl("is-enabled", "gpuwarden") == "enabled"
    assert service.systemctl("is-active", "podman.socket") == "active"
    report = service.run("systemd-analyze", "security", "--offline=true", layout.UNIT).stdout
    score = report.rpartition("gpuwarden.service: ")[2].split()[0]
    assert f"**{score}" in (CHECKOUT / OPERATING).read_text()


def test_shares_are_held_under_the_units_restrictions(service, held):
    window = partial(measure, lambda: [tenant.busy_seconds() for tenant in held.values()])
    settles(window, [SHARE] * len(held), within=SHARE - 0.1, seconds=1)  # Unlimited, each gets 33.
    pids = service.cgroup("system.slice/gpuwarden.service/cgroup.procs").read_text().split()
    by_name = {each.name: each.pid for each in map(find_process, map(int, pids)) if each}
    may_be_real_time = service.run("chrt", "--fifo", "1", "true", check=False).returncode == 0
    for child in ("gw-pacer", "gw-sched"):
        assert (os.sched_getscheduler(by_name[child]) == os.SCHED_FIFO) == may_be_real_time
    assert not service.events("scheduler_restarted")  # as it would be, if a call were forbidden


def test_a_member_of_the_group_can_run_and_is_killed_over_its_cap(service):
    service.start_tenant(
        "launcher",
        "import time; open_gpu()[0].allocate(2000 * MIB); time.sleep(60)",
        through=[*GPUWARDEN, "run", "--name=greedy", "--memory=1Gi", "--no-shim", "--"],
        properties=[*NOT_ROOT, "SupplementaryGroups=gpuwarden"],
    )
    eventually(lambda: service.show("ActiveState", "launcher") == "failed", 30)
    assert service.show("ExecMainStatus", "launcher") == "137", service.journal("launcher")
    assert [event["tenant"] for event in service.events("memory_kill")] == ["greedy"]
    assert "/gpuwarden-" in service.cli("run", "--", "cat", "/proc/self/cgroup")


def test_a_bad_reload_keeps_the_old_config_and_says_why(service):
    agent = service.show("MainPID")
    service.write(str(layout.CONFIG), '[[tenant]]\nunit = "ruled-*.service"\ncores = 25\n')
    service.systemctl("reload", "gpuwarden")
    service.write(str(layout.CONFIG), '[[tenant]]\nunit = "ruled-*.service"\ncores = 250\n')
    try:
        assert service.run("systemctl", "reload", "gpuwarden", check=False).returncode != 0
    finally:
        service.write(str(layout.CONFIG), "")
    eventually(lambda: "cores" in service.journal("gpuwarden", "--priority=warning"))
    ruled = service.start_tenant("ruled-1", "import time; open_gpu(); time.sleep(60)")
    eventually(ruled.use, 30)
    assert ruled.use()["limits"]["cores"] == 25
    assert service.show("MainPID") == agent
    service.systemctl("stop", "ruled-1")


@pytest.mark.parametrize("whom", ["main", "all"])
def test_kill_9(service, held, whom):
    service.write(HOLD, "")
    if whom == "all":
        hang_mid_stop(service, held)
    service.systemctl("kill", "--signal=KILL", f"--kill-whom={whom}", "gpuwarden")
    assert_all_run_until_it_is_back(service, held)


def test_a_hang(service, held):
    service.drop_in("watchdog", f"WatchdogSec={WATCHDOG_SECONDS}")
    service.systemctl("daemon-reload")
    service.systemctl("restart", "gpuwarden")
    assert_held(held)
    fed = service.show("WatchdogTimestampMonotonic")
    eventually(lambda: service.show("WatchdogTimestampMonotonic") != fed)

    service.write(HOLD, "")
    hang_mid_stop(service, held)
    eventually(lambda: service.show("SubState") == "start-pre", 30)
    service.drop_in("watchdog", "")
    service.systemctl("daemon-reload")
    assert_all_run_until_it_is_back(service, held)
    assert "Watchdog timeout" in service.journal()
    assert "most recent call first" in service.journal()


def next_release(service) -> str:
    """Make a venv in the sandbox with a later gpuwarden, and return its Python."""
    home = Path("/usr/local/next release 100%")  # Awkward for a unit file and for a shell.
    service.run(sys.executable, "-m", "venv", "--without-pip", home)
    site = service.path(sysconfig.get_path("purelib", "venv", {"base": home}))
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    package = shutil.copytree(gpuwarden.__path__[0], site / "gpuwarden")
    (package / "__init__.py").write_text('__version__ = "99.0"\n')
    with (package / "_native/libgpuwarden-shim.so").open("ab") as shim:
        shim.write(b"changed")
    return str(home / "bin/python")


def test_an_upgrade(service, held):
    def identities(folder: Path) -> dict:
        return {file: (file.stat().st_ino, file.stat().st_ctime_ns) for file in folder.iterdir()}

    current = service.path(layout.CURRENT)
    old = current.parent / current.readlink()
    before = identities(old)
    service.write(HOLD, "")
    python = next_release(service)
    upgrade = service.serve("upgrade", python, "-m", "gpuwarden", "install", "--simulate")
    assert_all_run_until_it_is_back(service, held)
    assert upgrade.wait(30) == 0, service.log("upgrade")
    assert service.client.request("GET", "/healthz")["version"] == "99.0"
    assert current.readlink().name.startswith("99.0-")
    assert identities(old) == before
    assert f"{old.name}/libgpuwarden-shim.so\n" in held["gate"].proc_file("maps")


def follow(service, page: str, substitutions: dict[str, str]) -> None:
    """Run the commands that a page of the manual gives to root."""
    as_root = {"^sudo gpuwarden": shlex.join(GPUWARDEN), "^sudo ": ""}
    for example in commands(page, as_root=True):
        words = shlex.split(substituted(example.command, substitutions | as_root))
        done = service.run(*words, check=words[-1] != "doctor")
        example.check(done.stdout)
        # doctor rightly fails a sandbox for its PID namespace, and must find nothing else.
        assert not re.search(r"(?m)^fail +(?! |PID namespace)", done.stdout), done.stdout


def test_by_the_manual_uninstall_frees_the_tenants_and_install_finds_their_limits(service, held):
    # The upgrade has been made for real above.
    follow(service, OPERATING, {" install": " install --simulate --dry-run"})
    assert (service.show("LoadState"), service.show("ActiveState")) == ("not-found", "inactive")
    assert stays(lambda: not any(t.is_stopped() or t.is_frozen() for t in held.values()), 0.3)
    service.write(str(layout.CONFIG), config(ONE_SERVER))
    follow(
        service,
        ONE_SERVER,
        {
            r'"\$USER"': "nobody",
            " install": " install --simulate",
        },
    )
