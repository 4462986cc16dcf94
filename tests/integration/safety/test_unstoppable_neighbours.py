"""Work that cannot or may not be held back costs a neighbour its share, and status says whose."""

import time

from programs import MS, allocator, busy, spins_for_ever
from rig import cgroup_of, is_paused
from share.cards import side_by_side
from waiting import eventually, stays


def why_unmet(node, name: str, gpu: int = 0) -> str:
    use = node.use(name, gpu)
    return use["reason"] if use.get("share_unmet") else ""


def beside_an_endless_kernel(card, flags: str, least: int) -> None:
    rig, gpu, name = card.rig, card.index, f"stuck{card.index}"
    job = card.run("--cores 75", busy, 2 * MS, 8)
    stuck = rig.run(
        f"--name {name} --cores 20 {flags}", spins_for_ever, CUDA_VISIBLE_DEVICES=str(gpu)
    )

    def names_the_cause() -> bool:
        cause = f"a kernel that cannot be stopped fills the GPU ({name})"
        return cause in why_unmet(rig, card.tenant, gpu)

    eventually(names_the_cause, 15, every=0.1, explain=card.use)
    eventually(lambda: rig.shares(job.pid, seconds=1, gpu=gpu)[0] > least)
    assert stays(lambda: time.sleep(0.1) or names_the_cause(), 2), card.use()
    stuck.process.terminate()
    rig.settles({job.pid: 75}, within=4, seconds=0.5, gpu=gpu)
    eventually(lambda: not why_unmet(rig, card.tenant, gpu))


def test_beside_an_endless_kernel_the_neighbour_goes_on_and_is_told_the_cause(rig):
    """The driver slices the card in two, at some cost. A paused tenant still gets its turns."""
    side_by_side(rig, beside_an_endless_kernel, [("", 40), ("--no-shim", 30)])


def test_a_process_with_no_shim_and_no_limit_is_named_but_never_touched(node):
    plain = node.run("--name plain --no-shim", busy, 2 * MS, 8)
    plain.line()
    cgroup = cgroup_of(plain.pid)

    def is_untouched() -> bool:
        return not is_paused(plain.pid) and cgroup_of(plain.pid) == cgroup

    def is_named() -> bool:
        assert stays(is_untouched, 0.1)
        return "takes no part in sharing (plain)" in why_unmet(node, "t")

    job = node.run("--name t --cores 80", allocator)
    job.line()
    assert stays(is_untouched, 1.5) and not node.events("outsider")  # An idle share loses nothing.
    job.process.terminate()
    eventually(lambda: [tenant["name"] for tenant in node.tenants()] == ["plain"])
    node.run("--name t --cores 80", busy, 2 * MS, 8)
    eventually(is_named, explain=node.tenants)
    assert "start it with the shim" in node.use("t")["reason"]
    assert stays(is_untouched, 1) and node.use("plain")["enforcement"] == "none"
    [event] = node.events("outsider")
    assert event["tenant"] == "plain" and "costs t its share; start it" in event["message"]
