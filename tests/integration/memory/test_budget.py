"""A person's budget across their tenants, with real shims."""

import itertools
import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from gpuwarden.client import tenant_path
from gpuwarden.sim import SimulatedGpu
from memory.remote import CONTEXT, REFUSED, Remote, serve
from rig import MOUNTS, Rig, cgroup_of
from waiting import eventually

BUDGET = 6000
CONFIG = f'[users]\nmemory = "{BUDGET}Mi"\nmax_gpus = 1\n'
GPUS = [SimulatedGpu(memory_mib=200_000)] * 2
_numbers = itertools.count(61_000)


def serve_as(uid: int, device: int | None) -> None:
    """Everything is imported by now, so Python itself need not be open to that user."""
    os.setresuid(uid, uid, 0)  # So that it can become somebody else.
    serve(device)


class Person:
    def __init__(self, rig: Rig) -> None:
        self.rig, self.uid = rig, next(_numbers)

    def start(self, device: int | None = 0, shim: bool = True) -> Remote:
        """In a tenant of its own."""
        cgroup = self.rig.cgroup(f"job-{next(_numbers)}")
        variables = self.rig.shim() if shim else {}
        return Remote(self.rig.spawn(serve_as, self.uid, device, cgroup=cgroup, **variables))

    def holds(self) -> int:
        theirs = (t for t in self.rig.tenants() if t["owner"] and t["owner"]["uid"] == self.uid)
        return sum(use["memory_bytes"] for tenant in theirs for use in tenant["gpus"])

    def said(self, kind: str) -> list[str]:
        events = self.rig.events(kind)
        return [e["message"] for e in events if e["owner"] and e["owner"]["uid"] == self.uid]


def end(remote: Remote) -> None:
    remote.job.process.kill()
    remote.job.process.wait()


def race(remotes: list[Remote], expression: str) -> list:
    for remote in remotes:
        remote.job.say(expression)
    return [remote.job.line() for remote in remotes]


def ledgers(remote: Remote) -> set[int]:
    found = set()
    for path in Path(f"/proc/{remote.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            if "gpuwarden-ledger" in str(path.readlink()):
                found.add(path.stat().st_ino)
    return found


@pytest.fixture(scope="module")
def node():
    with Rig() as rig:
        rig.start_agent(config=CONFIG, gpus=GPUS)
        yield rig


@pytest.mark.sanitized
def test_racing_tenants_share_one_budget_and_another_person_has_their_own(node):
    ada, bob = Person(node), Person(node)
    jobs, other = [ada.start() for _ in range(3)], bob.start()
    room = BUDGET - 3 * CONTEXT
    assert jobs[0]("info()") == (room, BUDGET)
    assert jobs[1]("nvml_memory()") == [(room, BUDGET)] * 2
    for size in (20, 100, 3000, 3000):
        assert sum(map(int, race(jobs, f"fill({size})"))) == room // size
        race(jobs, "give_back()")
    assert jobs[0]("take(4000)") is True
    assert other("take(5000)") is True
    assert ledgers(jobs[0]) == ledgers(jobs[1]) and ledgers(jobs[0]).isdisjoint(ledgers(other))
    eventually(lambda: ada.said("budget_refused"))
    assert f"uid {ada.uid}'s budget of {BUDGET} MiB" in ada.said("budget_refused")[0]
    assert not ada.said("memory_refused") and not bob.said("budget_refused")
    assert jobs[1]("take(1000, 'managed')") == REFUSED
    end(jobs[0])
    assert jobs[1]("take(4500)") is True


def test_a_process_without_a_shim_counts_and_goes_if_it_grows_past(node):
    ada = Person(node)
    job, bare = ada.start(), ada.start(shim=False)
    assert bare("take(3000)") is True
    eventually(lambda: job.free() == BUDGET - 2 * CONTEXT - 3000)
    assert job("take(2500)") == REFUSED
    assert job("take(1500)") is True
    # Until a reading has shown that, it could not be told which of the two came last.
    eventually(lambda: ada.holds() == (2 * CONTEXT + 4500) << 20)
    bare.job.say("take(1000)")
    assert bare.job.process.wait(10) == -signal.SIGKILL
    assert job("take(2500)") is True


def test_a_further_card_is_refused_until_the_first_is_left(node):
    ada = Person(node)
    jobs = [ada.start(None), ada.start(None)]
    for device, job in enumerate(jobs):
        job.job.say(f"cuda.use_device({device}) and None")
    answers = [job.job.line() for job in jobs]
    assert sorted(answers) == [repr(REFUSED), "None"]
    eventually(lambda: ada.said("budget_refused"))
    assert "budget of 1 GPU" in ada.said("budget_refused")[0]
    loser = answers.index(repr(REFUSED))
    bare = ada.start(loser, shim=False)
    assert bare.job.process.wait(10) == -signal.SIGKILL
    end(jobs[1 - loser])
    assert jobs[loser](f"cuda.use_device({loser}) and None") is None


@pytest.mark.sanitized
def test_a_budget_comes_by_reload_and_outlives_the_agent(rig):
    rig.start_agent(gpus=GPUS)
    ada = Person(rig)
    first, second, third = jobs = [ada.start() for _ in range(3)]
    assert first("take(3000)") is True
    (rig.directory / "config.toml").write_text(CONFIG)
    rig.agent.send_signal(signal.SIGHUP)
    room = BUDGET - 3 * CONTEXT - 3000
    eventually(lambda: second("info()") == (room, BUDGET))

    rig.stop_agent(signal.SIGKILL)
    assert second("take(2000)") == REFUSED
    assert room - 200 < 100 * sum(map(int, race(jobs[1:], "fill(100)"))) <= room
    race(jobs[1:], "give_back()")
    end(first)
    assert second("take(4000)") is True

    rig.start_agent(config=CONFIG, gpus=GPUS)
    assert third("take(2000)") == REFUSED
    eventually(lambda: third.free() == BUDGET - 2 * CONTEXT - 4000)


def test_a_first_job_is_not_refused_for_a_rule_that_is_not_its_owners(rig, tmp_path):
    slow = "import pwd, time\nask = pwd.getpwuid\n"
    slow += "pwd.getpwuid = lambda uid: time.sleep(uid > 60_000) or ask(uid)\n"
    (tmp_path / "sitecustomize.py").write_text(slow)
    config = '[users]\n[[user]]\ngroup = "root"\nmax_gpus = 0\n'
    rig.start_agent(config=config, gpus=GPUS, through=("env", f"PYTHONPATH={tmp_path}"))
    assert Person(rig).start(None)("cuda.use_device(0) and None") is None


def test_a_process_that_goes_to_another_person_takes_no_live_ledger_along(node):
    ada, bob = Person(node), Person(node)
    stays, leaves, other = ada.start(), ada.start(), bob.start()
    assert leaves("take(2000)") is True
    leaves("__import__('os').seteuid(0)")
    leaves(f"__import__('os').setresuid({bob.uid}, {bob.uid}, 0)")
    (MOUNTS.folder(cgroup_of(other.pid)) / "cgroup.procs").write_text(str(leaves.pid))
    eventually(lambda: ledgers(stays) - ledgers(leaves))
    eventually(lambda: stays.free() == BUDGET - CONTEXT)
    eventually(lambda: other.free() == BUDGET - 2 * CONTEXT - 2000)


def test_swapped_memory_counts_and_granted_managed_memory_does_not(node):
    ada = Person(node)
    job, sibling = ada.start(), ada.start()
    (name,) = (t["id"] for t in node.tenants() if t["cgroup"] == cgroup_of(job.pid))
    node.set(name, memory="5000Mi", swap=True, extra_managed_memory="20000Mi")
    assert job("take(20000, 'managed')") is True
    assert job("take(1024)") is True
    node.client.request("POST", f"{tenant_path(name)}/suspend")
    eventually(lambda: node.use(name)["swap"]["swapped_bytes"] >= 1024 << 20)
    assert sibling("take(4000)") == REFUSED
    assert sibling("take(3900)") is True


def test_status_shows_a_budget_and_its_use(node):
    ada = Person(node)
    ada.start(1), ada.start(1)
    shown = f"Budget of uid {ada.uid}: memory {BUDGET}Mi, max_gpus 1\n  GPU 1  0 % busy  "
    shown += f"{2 * CONTEXT} / {BUDGET} MiB"
    eventually(
        lambda: shown in node.cli("status").stdout, explain=lambda: node.cli("status").stdout
    )
