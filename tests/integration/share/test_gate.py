"""One tenant on the gate. Shares are the simulator's record of work done, not the agent's word."""

import subprocess
import time
from itertools import product
from pathlib import Path
from statistics import median

import pytest

from checkout import NATIVE
from gpuwarden.host.native import native_path
from gpuwarden.sim import SimulatedGpu
from programs import MS, US, busy
from rig import GPUWARDEN, Job
from share import tenants
from share.cards import side_by_side
from waiting import eventually, stays


def held_by_gate(node, name, cores, within=2, seconds=0.7):
    node.settles({None: cores}, within, seconds)
    assert node.use(name)["enforcement"] == "gate"


def held_to_30(card, *program):
    card.run("--cores 30", *program)
    card.assert_held("gate", 30, within=2, seconds=0.7)


def test_one_set_of_gains_holds_every_kernel_length_and_share(rig):
    def check(card, kernel_ns, depth, seconds, shares):
        card.run(f"--cores {shares[0]}", busy, kernel_ns, depth)
        for cores in shares:
            rig.set(card.tenant, cores=cores)
            time.sleep(0.5)
            card.assert_held("gate", cores, 2, seconds)

    # A window must be so long that one kernel more or less cannot take it out of its tolerance.
    shares = (80, 50, 30, 10)
    cases = [(5 * MS, 20, 1, shares), (50 * US, 400, 0.7, shares)]
    cases += [(100 * MS, 3, 5.5, [cores]) for cores in shares]
    side_by_side(rig, check, cases, [SimulatedGpu(speed=0.4), *[SimulatedGpu()] * 5])


def test_every_kind_of_launch_gets_the_same_share(rig):
    kinds = product(["plain", "ex", "cooperative", "graph"], [False, True])
    side_by_side(rig, held_to_30, [(tenants.launch_by, *kind) for kind in kinds])


@pytest.mark.sanitized
def test_launches_found_by_cugetprocaddress_are_gated(rig):
    lookups = [("cuGetProcAddress", 11030, 0), ("cuGetProcAddress_v2", 13000, 2)]
    side_by_side(rig, held_to_30, [(tenants.launch_by_lookup, *lookup) for lookup in lookups])


@pytest.mark.sanitized
def test_a_directly_linked_program_with_racing_threads_is_gated(node, tmp_path):
    source, program = Path(__file__).with_name("linked.c"), tmp_path / "linked"
    include = NATIVE / "include"
    driver = native_path("sim/libcuda.so.1")
    flags = ["-Wall", "-Werror", "-pthread", "-Wl,--allow-shlib-undefined", f"-I{include}"]
    subprocess.run(["cc", *flags, source, driver, "-o", program], check=True)
    Job(node.popen([*GPUWARDEN, "run", "--name", "t", "--cores", "30", "--", program]))
    held_by_gate(node, "t", 30)


@pytest.mark.sanitized
def test_all_of_a_tenant_has_one_share(rig):
    def check(card, work, *program):
        job = card.run("--cores 30", *program)
        card.assert_held("gate", work, within=2.5, seconds=1)
        assert job.is_alive()

    # Switching between a tenant's own contexts takes a tenth of its time, and does no work.
    programs = [
        (30, tenants.many_threads, 4, False, False),
        (30, tenants.many_threads, 4, False, True),
        (27, tenants.many_threads, 3, True, False),
        (30, tenants.short_lived_streams),
        (30, tenants.resets_its_context),
        (27, tenants.many_processes, 8),
    ]
    side_by_side(rig, check, programs)
    assert not rig.events("evasion")


def test_a_tenant_under_its_share_is_not_delayed(node):
    job = node.run("--name t --cores 30", tenants.bursts, 3 * MS, 0.15)
    # A window of 30 % would stretch each 24 ms burst to 80.
    assert median(float(job.line()) for _ in range(15)) < 0.04
    assert not node.use("t")["throttled"]


def test_a_limit_can_be_set_and_lifted_while_the_tenant_runs(node):
    node.run("--name t", busy, MS, 50).line()
    node.settles({None: 100}, within=5, seconds=1)
    node.set("t", cores=30)
    held_by_gate(node, "t", 30)
    node.set("t", cores=100)
    node.settles({None: 100}, within=5, seconds=1)


def test_limits_follow_the_card_not_its_position(rig):
    rig.start_agent(gpus=[SimulatedGpu(), SimulatedGpu()])
    rig.run("--name t --cores 70", busy, CUDA_VISIBLE_DEVICES="1,0").line()
    rig.set("t", cores=20, gpu=1)
    rig.settles({None: 20}, within=2, seconds=1, gpu=1)


def test_a_launch_bound_tenant_is_let_go_although_its_counters_overstate_it(node):
    node.run("--name t --cores 10", tenants.launches_tiny_kernels).line()
    eventually(lambda: node.use("t").get("usage") is not None)  # On a slow host it rounds to 0.
    eventually(lambda: stays(lambda: not node.use("t")["throttled"], 1), 20)
    assert node.shares(None, seconds=1)[0] < 10


def test_a_run_of_short_kernels_is_charged_to_its_own_card(rig):
    rig.start_agent(gpus=[SimulatedGpu(), SimulatedGpu()])
    rig.run("--name t --cores 90", tenants.short_kernels_on_two_cards).line()
    rig.set("t", cores=10, gpu=1)
    rig.settles({None: 10}, within=3, seconds=1, gpu=1)
    assert rig.use("t", 1)["enforcement"] == "gate"


def test_a_costly_launch_cannot_hide_behind_a_cheap_one_of_the_same_kernel(node):
    node.run("--name t --cores 30", tenants.cheap_then_costly).line()
    held_by_gate(node, "t", 30, within=4, seconds=1)
