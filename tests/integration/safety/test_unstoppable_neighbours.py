"""Work that cannot or may not be held back costs a neighbour its share, and status says whose."""

from programs import MS, busy, spins_for_ever
from rig import cgroup_of, is_paused
from waiting import eventually, stays


def why_unmet(node, name: str) -> str:
    use = node.use(name)
    return use["reason"] if use.get("share_unmet") else ""


def test_beside_an_endless_kernel_the_neighbour_goes_on_and_is_told_the_cause(node):
    job = node.run("--name t --cores 75", busy, 2 * MS, 8)
    job.line()
    stuck = node.run("--name stuck --cores 20", spins_for_ever)
    cause = "a kernel that cannot be stopped fills the GPU (stuck)"
    eventually(lambda: cause in why_unmet(node, "t"), explain=node.tenants)
    assert "cannot be stopped" in node.use("stuck")["reason"]
    node.settles({job.pid: 48}, within=5, seconds=0.5)  # The driver slices the card in two.
    stuck.process.terminate()
    node.settles({job.pid: 75}, within=4, seconds=0.5)
    eventually(lambda: not why_unmet(node, "t"))


def test_a_process_with_no_shim_and_no_limit_is_named_but_never_touched(node):
    plain = node.run("--name plain --no-shim", busy, 2 * MS, 8)
    plain.line()
    cgroup = cgroup_of(plain.pid)

    def is_untouched() -> bool:
        return not is_paused(plain.pid) and cgroup_of(plain.pid) == cgroup

    def is_named() -> bool:
        assert stays(is_untouched, 0.1)
        return "takes no part in sharing (plain)" in why_unmet(node, "t")

    node.run("--name t --cores 10", busy, 2 * MS, 8).line()
    assert stays(is_untouched, 2) and not node.events("outsider")  # It costs this share nothing.
    node.set("t", cores=80)
    eventually(is_named, explain=node.tenants)
    assert "start it with the shim" in node.use("t")["reason"]
    assert stays(is_untouched, 1) and node.use("plain")["enforcement"] == "none"
    [event] = node.events("outsider")
    assert event["tenant"] == "plain" and "costs t its share; start it" in event["message"]
