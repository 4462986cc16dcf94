"""Whose real processes are, and how a cgroup of several people is split."""

import asyncio
import os
import sys
from pathlib import Path

from docker_stand_in import start_container
from gpuwarden.discovery.operator_limits import OperatorLimits
from gpuwarden.discovery.owners import owner_of
from gpuwarden.discovery.people import People
from gpuwarden.discovery.registry import Registry
from gpuwarden.discovery.rules import Rule
from gpuwarden.host.procfs import find_process
from gpuwarden.model.budget import Budget
from gpuwarden.model.limits import Limits
from needs import missing, need_root
from programs import allocator
from rig import MOUNTS, Job, inside
from waiting import eventually

ALICE, BOB = 42001, 42002
EVERYONE = People(Budget(cores=50))


def started(rig, code: str, cgroup: str | None = None):
    """Runs `code` as root, and then waits."""
    need_root()
    wait = "print(os.getpid(), flush=True); input()"
    command = [sys.executable, "-S", "-c", f"import ctypes, os\n{code}\n{wait}"]
    return Job(rig.popen([*(inside(cgroup) if cgroup else ()), *command])).identity


def process_as(rig, uid: int, cgroup: str | None = None):
    return started(rig, f"os.setuid({uid})", cgroup)


def registry_with(rig, people, *rules, stored=()):
    return Registry(stored, list, OperatorLimits(rules, Limits(), people), MOUNTS, rig.directory)


def test_the_real_uid_counts_and_a_loginuid_only_below_a_process_of_its_own(rig):
    if Path("/proc/self/loginuid").read_text() != str(2**32 - 1):
        missing("a process outside any login session")
    log_in = f"open('/proc/self/loginuid', 'wb', 0).write(b'{ALICE}')\n"
    below = f"{log_in}if os.fork(): os.setuid({ALICE}); os.wait(); os._exit(0)\n"
    below += f"while os.stat(f'/proc/{{os.getppid()}}').st_uid != {ALICE}: pass\n"
    cases = {
        f"os.setresuid({ALICE}, 0, 0)": ALICE,  # a set-uid program
        log_in: 0,  # a daemon that she restarted
        f"{log_in}os.setuid(33)": 33,  # a service that claims to be hers
        below: ALICE,  # sudo
        f"{below}os.setuid(33)": ALICE,
        f"{below}os.setuid({BOB})": BOB,  # a notebook of a hub that she started
    }
    assert [owner_of(started(rig, code)).uid for code in cases] == list(cases.values())


def test_another_uid_in_a_persons_user_namespace_is_still_theirs(rig):
    unshare = "assert ctypes.CDLL(None).unshare(0x10000000) == 0"
    code = f"""
ready, mapped = os.pipe(), os.pipe()
if child := os.fork():
    os.read(ready[0], 1)
    open(f'/proc/{{child}}/uid_map', 'w').write('0 {ALICE} 1\\n1 {BOB} 1')
    os.write(mapped[1], b'.'); os.wait(); os._exit(0)
os.setuid({ALICE}); {unshare}
os.write(ready[1], b'.'); os.read(mapped[0], 1); os.setuid(1)"""
    process = started(rig, code)
    assert f"Uid:\t{BOB}" in Path(f"/proc/{process.pid}/status").read_text()
    assert owner_of(process).uid == ALICE


def test_people_are_split_and_together_get_what_the_rule_gives(rig):
    hub = rig.cgroup("hub")
    processes = [process_as(rig, uid, hub) for uid in (ALICE, BOB, 0, 33, BOB)]
    rule = Rule(cgroup=hub, cores=60, memory="6Gi")
    before = registry_with(rig, People(), rule)
    (released_id,) = {before.enrol(process).id for process in processes}
    assert before.tenants[released_id].owner.name == "root"

    stored = before.tenants[released_id].model_copy(
        update={"owner": None, "override": Limits(weight=7)}
    )
    registry = registry_with(rig, EVERYONE, rule, stored=[stored])
    alice, bob, system, *again = map(registry.enrol, processes)
    assert again == [system, bob]
    assert [each.name for each in (alice, bob, system)] == ["hub", f"hub:uid {BOB}", "hub:root"]
    assert (alice.id, alice.owner.uid, alice.override.weight) == (released_id, ALICE, 7)
    registry.parts.follow({"a": [alice.id, bob.id], "b": [system.id]})
    found = [registry.limits(t.id, gpu) for t, gpu in ((alice, "a"), (bob, "a"), (system, "b"))]
    assert [(x.cores, str(x.memory)) for x in found] == [(30, "3Gi"), (30, "3Gi"), (60, "6Gi")]

    ended = asyncio.run(registry.forget_ended(set, lambda _: None))
    assert ended == [bob, system]
    assert registry.limits(alice.id, "a").cores == 60


def test_a_person_with_a_budget_is_not_protected_beside_the_agent(rig):
    alice, root = process_as(rig, ALICE), find_process(os.getpid())
    rule = Rule(cgroup=rig.cgroup().rpartition("/")[0] or "/*", cores=5)
    for people, protected in ((People(), True), (EVERYONE, False)):
        registry = registry_with(rig, people, rule)
        hers, roots = registry.enrol(alice), registry.enrol(root)
        assert (registry.is_protected(hers), registry.is_protected(roots)) == (protected, True)
        assert registry.limits(hers.id, None).cores is None


def test_a_container_is_whoevers_made_it_whatever_uids_are_inside(rig):
    os.chown(MOUNTS.folder(rig.cgroup("delegated")), ALICE, -1)
    registry = registry_with(rig, EVERYONE, Rule(cgroup=rig.cgroup("pool")))
    for parent, owner in (("roots", 0), ("delegated", ALICE), ("pool", 0)):
        cgroup = rig.cgroup(f"{parent}/docker-{'d4' * 32}.scope")
        first, second = (registry.enrol(process_as(rig, uid, cgroup)) for uid in (BOB, 0))
        assert (first.id, first.owner.uid) == (second.id, owner)


def allocator_as(uid):
    os.setresuid(uid, 0, 0)  # The test's own files may be closed to others.
    allocator()


def test_an_agent_reads_labels_follows_parts_and_reports_what_names_nobody(rig, docker):
    def owners():
        return {tenant["name"]: tenant["owner"]["uid"] for tenant in rig.tenants()}

    def said(kind):
        return " ".join(event["message"] for event in rig.events(kind))

    hub = rig.cgroup("hub")
    rig.start_agent(
        config=f"""
        containers.run_folder = "{rig.directory}/run"
        user = [{{ name = "no-such-one" }}, {{ group = "no-such-group" }}, {{ name = "root" }}]
        tenant = [{{ cgroup = "{hub}", memory = "8Gi" }}]
        """
    )
    docker.describe({"gpuwarden.io/owner": "no-such-one"})
    start_container(rig)
    eventually(lambda: "no account is called 'no-such-one'" in said("limit_unreadable"))
    assert owners() == {"web": 0}
    docker.describe({"gpuwarden.io/owner": str(BOB)})
    rig.stop_agent()
    rig.start_agent(config=(rig.directory / "config.toml").read_text())
    eventually(lambda: owners() == {"web": BOB})
    assert "unknown label" not in said("limit_unreadable")
    eventually(lambda: "3 rule(s) name nobody" in said("rule_unused"))

    rig.spawn(allocator_as, ALICE, cgroup=hub)
    eventually(lambda: rig.use("hub").get("memory_limit_bytes") == 8 << 30)
    bob = rig.spawn(allocator_as, BOB, cgroup=hub)
    eventually(lambda: rig.use("hub").get("memory_limit_bytes") == 4 << 30)
    assert owners() == {"web": BOB, "hub": ALICE, f"hub:uid {BOB}": BOB}
    bob.process.kill()
    eventually(lambda: rig.use("hub").get("memory_limit_bytes") == 8 << 30)
    eventually(lambda: owners() == {"web": BOB, "hub": ALICE})
