"""Suspending a tenant, by swap and by the driver's checkpoint."""

import asyncio
import json
import select
import signal
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from gpuwarden.cli import main
from gpuwarden.cli.suspend import resume_everyone
from gpuwarden.client import tenant_path
from gpuwarden.enforce.checkpoint import link, steps
from gpuwarden.errors import UserError
from gpuwarden.host.memory import host_total
from gpuwarden.host.procfs import read_proc_file
from gpuwarden.sim import SimulatedGpu
from gpuwarden.text import MIB
from memory.remote import Remote, serve
from memory.sharing import ProcessState
from memory.swapping import BIG, CARD, CONTEXT_MIB, end
from proc_lists import children_of
from waiting import eventually

NO_SHIM = {"LD_AUDIT": ""}
HELD = BIG + CONTEXT_MIB


def filled(bed, kind="plain", mib=BIG, **variables):
    tenant = bed.start(kind, **variables)
    tenant(f"data.add({mib})")
    eventually(lambda: any(p["pid"] == tenant.pid for p in processes(bed, tenant)))
    return tenant


def name_of(bed, tenant):
    found = (t["id"] for t in bed.rig.tenants() if t["cgroup"].endswith(f"/{tenant.name}"))
    return next(found, "nobody")


def processes(bed, tenant):
    return bed.rig.use(name_of(bed, tenant)).get("processes", [])


def post(bed, tenant, action):
    return bed.rig.client.request("POST", f"{tenant_path(name_of(bed, tenant))}/{action}")


def is_suspended(bed, tenant):
    return bed.rig.tenant(name_of(bed, tenant))["suspended"]


def state(bed, tenant):
    return bed._host(f"int(process_state(cuda, {tenant.pid}))")


def is_held(tenant, call="data.is_intact()"):
    """The answer is left to be read."""
    tenant.job.say(call)
    return not select.select([tenant.job.process.stdout], [], [], 0.2)[0]


def stored(bed):
    return bed.rig.directory / "suspended.json"


def checkpoint_child(bed):
    for child in children_of(bed.rig.agent.pid):
        if "enforce.checkpoint" in (read_proc_file(child.pid, "cmdline") or ""):
            return child
    return None


def start_suspending(bed, tenant, pool, seconds=30):
    """Returns once the child's lock bars the tenant's calls, and waits for its long kernel."""
    tenant(f"work({seconds})")
    answer = pool.submit(post, bed, tenant, "suspend")
    eventually(lambda: stored(bed).exists() and str(tenant.pid) in stored(bed).read_text())
    eventually(lambda: is_held(tenant, "cuda.memory_info() and True") or not tenant.job.line())
    return answer


async def restore_blindly(bed, tenant):
    """As when a neighbour takes the room just after it was checked."""
    checkpointer = link.Checkpointer(bed.rig.directory / "lock", bed.rig.simulator.environment())
    async with checkpointer.child({tenant.job.identity: {}}) as take:
        await take("restore")


def test_with_swap_the_commands_park_it_and_say_what_stayed(bed):
    tenant, rig = filled(bed, "swapper"), bed.rig
    said = rig.cli("suspend", name_of(bed, tenant)).stdout
    assert f"freed {BIG} MiB of GPU 0 by swap, and {CONTEXT_MIB} MiB stayed (its context" in said
    assert bed.resident(tenant) == CONTEXT_MIB and is_held(tenant)
    assert "is suspended." in rig.cli("status").stdout
    with pytest.raises(UserError, match="suspended already"):
        post(bed, tenant, "suspend")
    newcomer = bed.start(tenant.name, None)
    assert is_held(newcomer, "(cuda.use_device(), data.add(4), data.is_intact())[-1]")
    assert rig.cli("resume", name_of(bed, tenant)).stdout.startswith("Resumed")
    assert tenant.job.line() == newcomer.job.line() == "True" and not stored(bed).exists()
    assert rig.events("suspended")[-1]["caller"] and rig.events("resumed")[-1]["caller"]
    with pytest.raises(UserError, match="not suspended"):
        post(bed, tenant, "resume")


def test_a_restore_swaps_a_neighbour_out_for_its_room(bed):
    tenant = filled(bed)
    (freed,) = post(bed, tenant, "suspend")["processes"]
    assert (freed["means"], freed["freed_bytes"], freed["stayed_bytes"]) == (
        "checkpoint",
        HELD << 20,
        0,
    )
    neighbour = filled(bed, "swapper")
    assert is_held(tenant) and post(bed, tenant, "resume")["obstacle"] is None
    assert tenant.job.line() == "True" and bed.resident(neighbour) < BIG


def test_a_resume_waits_for_room_even_in_the_margin_and_kills_nobody(bed, monkeypatch):
    tenant = filled(bed, mib=4, **NO_SHIM)
    tenant(f"take({CARD.memory_mib - 100})")
    post(bed, tenant, "suspend")
    eventually(lambda: not processes(bed, tenant))
    bed.rig.set(name_of(bed, tenant), memory="10Mi")
    hog = bed.start("plain", **NO_SHIM)
    hog("take(200)")
    monkeypatch.setattr(link, "PATIENCE", 1)
    with pytest.raises(UserError, match="restore step hung"):
        asyncio.run(restore_blindly(bed, tenant))
    assert "which no swap can free" in post(bed, tenant, "resume")["obstacle"]
    assert is_suspended(bed, tenant) and bed.rig.events("resume_waiting")
    end(hog)
    assert tenant("data.is_intact()")
    eventually(lambda: bed.rig.use(name_of(bed, tenant)).get("memory_draining_from_bytes"))
    assert tenant.job.is_alive() and not bed.rig.events("memory_kill")


def test_a_failure_is_undone_for_every_kind_of_process(bed):
    swapper = filled(bed, "swapper", 8)
    plain, sharer = (filled(bed, swapper.name, 8, **NO_SHIM) for _ in "ab")
    sharer("ipc_handle(cuda, cuda.allocate(MIB)) and None")
    with pytest.raises(UserError, match=f"NOT_SUPPORTED for pid {sharer.pid}.*it runs on"):
        post(bed, swapper, "suspend")
    assert all(each("data.is_intact()") for each in (swapper, plain, sharer))
    assert not is_suspended(bed, swapper) and not stored(bed).exists()


def test_what_something_else_has_locked_is_left_alone(bed):
    tenant = filled(bed, mib=4)
    bed._host(f"lock_process(cuda, {tenant.pid})")
    with pytest.raises(UserError, match=r"something else has locked.*nothing changed"):
        post(bed, tenant, "suspend")
    assert state(bed, tenant) == ProcessState.LOCKED


def test_nothing_is_touched_unless_it_is_recorded(bed):
    tenant, draft = filled(bed, mib=4), stored(bed).with_suffix(".new")
    draft.mkdir()
    try:
        with pytest.raises(UserError, match=r"cannot write.*nothing changed"):
            post(bed, tenant, "suspend")
    finally:
        draft.rmdir()
    assert tenant("data.is_intact()") and not is_suspended(bed, tenant)


def test_a_suspension_ends_with_its_processes(bed):
    tenant = filled(bed, "swapper", 4)
    post(bed, tenant, "suspend")
    end(tenant)
    eventually(lambda: not stored(bed).exists())
    assert filled(bed, tenant.name, 4)("data.is_intact()")


def test_a_killed_child_leaves_nobody_locked_and_a_second_request_is_refused(bed):
    tenant = filled(bed, mib=4, **NO_SHIM)
    with ThreadPoolExecutor() as pool:
        answer = start_suspending(bed, tenant, pool)
        for action in ("suspend", "resume"):
            with pytest.raises(UserError, match=r"suspending already|being suspended"):
                post(bed, tenant, action)
        checkpoint_child(bed).send_signal(signal.SIGKILL)
        assert "it runs on" in str(answer.exception())
    assert tenant.job.line() == "True" and state(bed, tenant) == ProcessState.RUNNING


def test_what_a_checkpoint_could_harm_is_refused(rig):
    rig.start_agent(gpus=[SimulatedGpu(2 * host_total() // MIB), SimulatedGpu()])
    on_mps = rig.simulator.start_mps(1).environment()
    cases = {
        "the host has no room": (0, {}, f"take({host_total() // MIB})"),
        "has managed memory": (0, rig.shim(), "take(4, 'managed')"),
        "is an MPS client": (1, on_mps, "take(4)"),
    }
    for number, (cause, (gpu, variables, call)) in enumerate(cases.items()):
        cgroup = rig.cgroup(f"refused-{number}")
        tenant = Remote(rig.spawn(serve, gpu, cgroup=cgroup, **variables))
        assert tenant(call) is True
        found = eventually(lambda c=cgroup: [t for t in rig.tenants() if t["cgroup"] == c])
        with pytest.raises(UserError, match=cause):
            rig.client.request("POST", f"{tenant_path(found[0]['id'])}/suspend")
        assert tenant("take(2)") is True and not rig.tenant(found[0]["id"])["suspended"]


def test_an_older_driver_is_named_as_the_cause(monkeypatch):
    monkeypatch.setattr(steps, "Cuda", lambda: SimpleNamespace(library=object()))
    with pytest.raises(UserError, match="this driver has no checkpoint"):
        steps.Steps({})


def test_what_outlasts_the_agent_and_how_it_is_released(lone_bed, monkeypatch):
    bed = lone_bed()
    rig, swapper = bed.rig, filled(bed, "swapper", 20)
    plain, halfway = (filled(bed, mib=20, **NO_SHIM) for _ in "ab")
    for tenant in (swapper, plain):
        post(bed, tenant, "suspend")
    with ThreadPoolExecutor() as pool:
        start_suspending(bed, halfway, pool)
        child = checkpoint_child(bed)
        rig.agent.send_signal(signal.SIGSTOP)
        child.send_signal(signal.SIGKILL)
        rig.stop_agent(signal.SIGKILL)
    assert swapper("data.is_intact()")  # It needs no agent to come back.
    bed.restart()
    assert halfway.job.line() == "True"
    eventually(lambda: bed.resident(swapper) == CONTEXT_MIB and not is_suspended(bed, halfway))
    end(halfway)
    assert is_suspended(bed, plain) and is_held(swapper) and is_held(plain)
    assert rig.cli("release").stdout.count("which was suspended") == 2
    assert swapper.job.line() == plain.job.line() == "True"

    post(bed, plain, "suspend")
    halfway = filled(bed, mib=20, **NO_SHIM)
    with ThreadPoolExecutor() as pool:
        start_suspending(bed, halfway, pool, seconds=2.5)
        rig.stop_agent(signal.SIGKILL)
    assert halfway.job.line() == "True"  # The child has undone its lock.

    record = json.loads(original := stored(bed).read_text())
    for suspension in record["tenants"].values():  # As if each pid were now another process's.
        suspension["processes"][0]["start_ticks"] -= 1
    stored(bed).write_text(json.dumps(record))
    resume_everyone(rig.paths)
    assert state(bed, plain) == ProcessState.CHECKPOINTED
    stored(bed).write_text(original)
    halfway(f"take({CARD.memory_mib - 76})")
    with pytest.raises(UserError, match="still suspended: it needs 28 MiB"):
        resume_everyone(rig.paths)
    end(halfway)
    eventually(lambda: not bed.resident(halfway))
    monkeypatch.setattr("gpuwarden.install.uninstall", lambda **_: None)
    monkeypatch.setattr(main, "Paths", lambda: rig.paths)
    main.uninstall()
    assert plain("data.is_intact()") and not stored(bed).exists()
