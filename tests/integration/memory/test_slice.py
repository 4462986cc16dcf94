"""What a tenant sees of its card, how its cap changes, and when even a shim is no shield."""

import re
import signal

import pytest

from gpuwarden.errors import UserError
from memory.remote import CONTEXT, REFUSED, Remote, nvml_memory, serve
from waiting import eventually, stays

CAP = 4000
ROOM = CAP - CONTEXT
# Longer than the agent takes to kill for anything.
PAST_ALL_PATIENCE = 3


def only_nvml() -> None:
    """As nvidia-smi, it never loads libcuda."""
    print(nvml_memory())


@pytest.mark.sanitized
def test_every_way_of_asking_agrees_and_a_neighbour_moves_none_until_the_card_is_short(tenant):
    process, neighbour = tenant.start(), Remote(tenant.rig.run("", serve))
    process("take(1000)")
    on_card = 199_400 - 1000 - 2 * CONTEXT
    for deed, free in (
        (f"take({on_card - (ROOM - 1000)})", ROOM - 1000),
        (f"take({ROOM - 1300})", 300),
        ("give_back()", ROOM - 1000),
    ):
        assert neighbour(deed) != REFUSED
        wanted = (free, CAP)
        assert process("info(), total(), nvml_memory()") == (wanted, CAP, [wanted] * 2)
        assert tenant.spawn(only_nvml).line() == str([wanted] * 2)
    assert neighbour("total(), nvml_memory()[0][1]") == (199_400, 200_000)


def test_a_cap_above_the_card_shows_the_card(tenant):
    process = tenant.start()
    tenant.set(memory="900Gi")
    assert process("total(), info()[1]") == (199_400, 199_400)


def test_each_cap_follows_its_card_when_they_are_reordered_or_hidden(tenant):
    tenant.start(None)
    tenant.set(memory="2000Mi", gpu=1)
    swapped = tenant.start(CUDA_VISIBLE_DEVICES="1,0")
    assert swapped("total(0), total(1), take(1400)") == (2000, CAP, True)
    assert swapped("take(100)") == REFUSED
    swapped("cuda.use_device(1)")
    assert swapped("take(3000)") is True
    assert tenant.start(None, CUDA_VISIBLE_DEVICES="1")("total(0)") == 2000


def test_status_shows_each_process_what_is_free_and_what_was_refused(tenant):
    first, second = tenant.start(), tenant.start()
    first("take(1000)")
    second("take(200, 'managed')")
    assert [second("take(3000)"), first("take(2500)")] == [REFUSED] * 2
    eventually(lambda: tenant.use().get("memory_free_bytes") == (CAP - 1200 - 2 * CONTEXT) << 20)
    use = tenant.use()
    sizes = {
        p["pid"]: (p["memory_bytes"] >> 20, p["managed_bytes"] >> 20) for p in use["processes"]
    }
    assert sizes == {first.pid: (1000 + CONTEXT, 0), second.pid: (CONTEXT, 200)}
    assert use["memory_refusals"] == 2
    eventually(lambda: tenant.deeds() == ["memory_refused"])
    text = " ".join(
        tenant.rig.cli("status", env=tenant.rig.environment | {"COLUMNS": "200"}).stdout.split()
    )
    assert "2236 / 4000 1764 none no limit on its share; allocations refused: 2" in text
    assert re.search(rf"718 pid {second.pid} \S+ 200 MiB managed", text)


@pytest.mark.sanitized
def test_a_raised_cap_holds_at_the_next_allocation(tenant):
    process = tenant.start()
    assert process("take(5000)") == REFUSED
    tenant.set(memory="6000Mi")
    assert process("take(5000), total()") == (True, 6000)


def test_a_cap_set_late_counts_what_was_taken_before(sliced_node):
    process = Remote(sliced_node.run("--name late", serve))
    process("take(1024), take(1024, 'managed'), take(1024, 'async'), take(1024, 'graph')")
    sliced_node.set("late", memory="5000Mi")
    eventually(lambda: process("info()") == (5000 - 4096 - CONTEXT, 5000))


def test_draining_refuses_until_the_tenant_fits_and_kills_nobody(tenant):
    process = tenant.start()
    tenant.set(memory="20000Mi")
    process("[take(4000) for _ in range(4)]")
    eventually(lambda: tenant.use().get("memory_bytes") == (16000 + CONTEXT) << 20)
    with pytest.raises(UserError, match="--drain"):
        tenant.set(memory="5000Mi")
    with pytest.raises(UserError, match="only one"):
        tenant.set(memory="5000Mi", drain=True, force=True)
    assert tenant.rig.cli("set", tenant.name, "--memory", "5000Mi", "--drain").returncode == 0
    assert process("take(2)") == REFUSED and process("info()") == (0, 5000)
    assert "so allocations are refused" in tenant.use()["reason"]
    assert stays(process.job.is_alive, 5 + PAST_ALL_PATIENCE)
    assert process("held.pop()(), held.pop()(), take(2)") == REFUSED
    assert process("held.pop()(), take(2)") == (None, True)


def test_draining_spares_a_process_with_no_shim_and_force_still_kills(tenant):
    process, bare = tenant.start(), tenant.start(shim=False)
    process("take(1000)")
    eventually(lambda: tenant.use().get("memory_bytes") == (1000 + 2 * CONTEXT) << 20)
    tenant.set(memory="1000Mi", drain=True)
    assert stays(lambda: process.job.is_alive() and bare.job.is_alive(), 1)
    tenant.set(memory="1000Mi", force=True)
    assert process.job.process.wait(10) == -signal.SIGKILL and bare.job.is_alive()


@pytest.mark.sanitized
def test_a_context_or_a_stack_that_does_not_fit_is_refused(tenant):
    process = tenant.start()
    process("take(3000), (deep := kernel_with_locals(cuda, 4096))")
    for request in ("cuda.create_context()", "cuda.launch(deep, 0)", "set_stack_limit(cuda, 4096)"):
        assert process(request) == REFUSED
    assert tenant.start(None)("cuda.use_device()") == REFUSED
    assert tenant.shown() == 3000 + CONTEXT
    process("give_back(), cuda.launch(deep, 0)")
    assert process.free() == CAP - tenant.shown() == ROOM - 792


def test_a_module_counts_at_once_and_one_past_the_cap_kills_nobody(tenant):
    process = tenant.start()
    assert process(f"load_module(cuda, 1000 * MIB), take({ROOM - 900})") == REFUSED
    assert process(f"take({ROOM - 1000}), load_module(cuda, 900 * MIB) > 0") == (True, True)
    assert tenant.shown() == CAP + 900
    assert stays(process.job.is_alive, PAST_ALL_PATIENCE)
    assert process("take(2)") == REFUSED


def test_a_process_without_the_shim_uses_up_the_slice_and_alone_dies_for_it(tenant):
    process, bare = tenant.start(), tenant.start(shim=False)
    bare("take(2000)")
    eventually(lambda: process.free() == ROOM - CONTEXT - 2000)
    assert process("take(1000)") == REFUSED and process("take(100)") is True
    bare.job.say("take(1000)")  # The end of either would now be enough.
    assert bare.job.process.wait(10) == -signal.SIGKILL
    assert process(f"take({ROOM - 100})") is True


def test_a_process_that_goes_around_its_shim_is_killed(tenant):
    process = tenant.start()
    eventually(tenant.use)
    process("allocate_unhooked(8000)")
    assert process.job.process.wait(15) == -signal.SIGKILL
    assert tenant.deeds() == ["memory_kill"]


def test_draining_takes_back_an_earlier_force(tenant):
    process = tenant.start()
    process("take(3000)")
    eventually(lambda: tenant.use().get("memory_bytes") == (3000 + CONTEXT) << 20)
    tenant.set(memory="1000Mi", on_overrun="warn", force=True)
    eventually(lambda: tenant.deeds() == ["memory_warning"])
    tenant.set(on_overrun="kill", drain=True)
    assert stays(process.job.is_alive, 1)
