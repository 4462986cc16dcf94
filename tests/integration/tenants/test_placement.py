"""Which tenant a process lands in, with which limits, and when the tenant goes."""

import os
import sys

from gpuwarden.node.stored import store
from programs import allocator, busy, python_call
from rig import GPUWARDEN, MOUNTS, Job, inside
from waiting import eventually


def pids(rig, name):
    return {process["pid"] for process in rig.use(name).get("processes", [])}


def names(rig):
    return {tenant["name"] for tenant in rig.tenants()}


def cores(rig, name):
    limits = rig.tenant(name)["limits"]
    return limits["cores"], limits["sources"]["cores"]


def orphan():
    """Use the GPU from a grandchild in a new session, whose parent has gone."""
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            print(os.getpid())
            allocator()
        os._exit(0)
    os.wait()
    os.execvp("sleep", ["sleep", "120"])


def test_rules_make_tenants_of_cgroups(rig):
    top = rig.cgroup()
    rig.start_agent(
        config=f"""
        default = {{ cores = 50, memory = "4Gi" }}
        gpus = {{ admission = false }}
        tenant = [
            {{ cgroup = "{top}/job-vip", name = "vip", cores = 70 }},
            {{ cgroup = "{top}/job-*", cores = 20 }},
        ]
        """
    )
    places = ["job-vip", "job-a", "job-a/inner/most", "job-b", "other"]
    vip, a, inner, b, other = (rig.spawn(allocator, cgroup=rig.cgroup(at)).pid for at in places)
    expected = {"vip": {vip}, "job-a": {a, inner}, "job-b": {b}, "other": {other}}
    eventually(lambda: {name: pids(rig, name) for name in names(rig)} == expected)
    assert cores(rig, "vip") == (70, "config")
    assert cores(rig, "job-a") == (20, "config")
    assert cores(rig, "other") == (50, "default")

    rig.run("--name run --cores 10", allocator)
    for name, own in (("job-a", (20, "config")), ("run", (10, "run"))):
        assert rig.set(name, cores=90)["limits"]["sources"] == {"cores": "api", "memory": "default"}
        rig.client.request("DELETE", f"/v1/tenants/{name}/limits")
        assert cores(rig, name) == own
    assert cores(rig, "job-b") == (20, "config")


def test_a_run_keeps_its_orphans_and_goes_with_the_last(node):
    node.cgroup()
    job = node.run("--name job --cores 30", orphan)
    stray = int(job.line())
    eventually(lambda: pids(node, "job") == {stray})
    folder = MOUNTS.folder(node.tenant("job")["cgroup"])
    job.process.terminate()
    job.process.wait(10)
    node.cli("run", "--name", "later", "--", "true")
    eventually(lambda: "later" not in names(node))  # So a sweep has passed.
    assert pids(node, "job") == {stray}
    job.process.stdin.close()
    eventually(lambda: not names(node) and not store.load(node.paths.stored_tenants))
    assert not folder.exists()
    eventually(lambda: [event["tenant"] for event in node.events("run_ended")] == ["later", "job"])


def test_a_run_is_known_by_descent_where_no_cgroup_can_be_made(node):
    folder = MOUNTS.folder(node.cgroup("full"))
    (folder / "cgroup.max.descendants").write_text("0")
    enter = inside(node.cgroup("full"))
    run = [*GPUWARDEN, "run", "--name", "job", "--cores", "30", "--", *python_call(orphan)]
    job = Job(node.popen([*enter, *run]))
    stray = int(job.line())
    beside = node.spawn(allocator, cgroup=node.cgroup("full"))
    eventually(lambda: pids(node, "job") == {stray} and pids(node, "full") == {beside.pid})
    assert node.tenant("job")["cgroup"] is None
    job.process.stdin.close()
    job.process.terminate()
    eventually(lambda: "job" not in names(node))


def test_an_empty_environment_does_not_escape(node):
    needed = node.simulator.environment() | {"PYTHONPATH": os.pathsep.join(sys.path)}
    bare = ["env", "-i", *(f"{name}={value}" for name, value in needed.items())]
    run = [*GPUWARDEN, "run", "--name", "job", "--cores", "20", "--"]
    job = Job(node.popen([*run, *bare, *python_call(busy)]))
    eventually(lambda: node.use("job").get("throttled"))
    assert node.use("job")["enforcement"] == "pause"
    assert "no shim" in node.use("job")["reason"]
    node.settles({job.pid: 20}, within=10, seconds=1)


def test_an_override_lasts_as_long_as_its_cgroup(node):
    kept, plain = (node.spawn(allocator, cgroup=node.cgroup(name)) for name in ("kept", "plain"))
    eventually(lambda: names(node) == {"kept", "plain"})
    node.set("kept", cores=40)
    for job in (kept, plain):
        job.process.kill()
        job.process.wait()
    eventually(lambda: names(node) == {"kept"})
    MOUNTS.folder(node.cgroup("kept")).rmdir()
    eventually(lambda: not names(node) and not store.load(node.paths.stored_tenants))
