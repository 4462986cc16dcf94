"""Who leaves the card and when, with real shims, and what happens when something goes wrong."""

import os
import signal
import time

from memory.remote import REFUSED
from memory.swapping import BIG, CONTEXT_MIB, ROOM_MIB, end
from waiting import at_once, eventually, stays

WHOLE = CONTEXT_MIB + BIG


def loaded(bed, mib=BIG, kind="swapper"):
    tenant = bed.start(kind)
    assert isinstance(tenant(f"data.add({mib})"), int)
    return tenant


def test_only_what_is_needed_leaves_and_the_longest_idle_goes_first(bed):
    older, newer = loaded(bed, 32), loaded(bed, 32)
    assert stays(lambda: bed.resident(older) == CONTEXT_MIB + 32, 0.5)
    assert newer("data.is_intact()") is True
    bed.crowd(24)  # 12 more than there is
    assert [bed.resident(each) - CONTEXT_MIB for each in (older, newer)] == [20, 32]


def test_more_models_than_fit_each_answer_and_see_the_same_free_memory(bed):
    models = [loaded(bed) for _ in range(3)]
    free = models[0].free()
    for model in models * 2:
        assert model("data.is_intact()") is True
        assert bed.resident(model) == WHOLE
        eventually(lambda: models[0].free() == free)  # NVML may still show what has just left.
    assert not bed.rig.events("memory_overrun")


def test_two_that_grow_and_work_at_once_both_finish(bed):
    work = f"[data.add(4) and data.is_intact() for _ in range({BIG // 4})]"
    results = at_once(lambda tenant: tenant(work), [bed.start(), bed.start()])
    assert results == [[True] * (BIG // 4)] * 2


def test_a_request_is_neither_swapped_out_nor_taken_while_unused(bed):
    tenant, other = loaded(bed, kind="guaranteed"), bed.start("plain")
    most = ROOM_MIB - 40 - CONTEXT_MIB
    assert other(f"take({most + 2})") == REFUSED
    assert other(f"take({most})") is True and bed.resident(tenant) == 40
    tenant("[cuda.free(at) for at, _ in data.sums]")
    assert other("take(2)") == REFUSED
    assert tenant("take(32)") is True


def test_a_wake_up_waits_for_a_neighbour_that_cannot_leave(bed):
    tenant, other = loaded(bed), bed.crowd()
    tenant.job.say("data.is_intact()")
    assert stays(lambda: bed.resident(tenant) < BIG, 0.5)
    other("give_back()")
    assert tenant.job.line() == "True"


def test_a_stopped_tenant_delays_a_neighbour_for_a_bounded_time_and_loses_nothing(bed):
    tenant, other = loaded(bed), bed.start("plain")
    os.kill(tenant.pid, signal.SIGSTOP)
    assert other("take(80)") == REFUSED
    use = bed.rig.use(tenant.name)
    assert "did not swap out, since it did not do so in time" in use["reason"]
    assert use["swap"]["unmovable_bytes"] == use["swap"]["resident_bytes"] == WHOLE << 20
    os.kill(tenant.pid, signal.SIGCONT)
    assert tenant("data.is_intact()") is True


def test_a_tenant_that_leaves_does_not_take_the_room_back(bed):
    """Its own room stays as it was for as long as the agent is stopped."""

    def races_in_time() -> bool:
        bed.clear()
        tenant, other = loaded(bed), bed.start("plain")
        os.kill(tenant.pid, signal.SIGSTOP)
        other.job.say("take(40)")
        eventually(lambda: bed.rig.tenant(other.name)["waits_for"])
        began = time.monotonic()
        os.kill(bed.rig.agent.pid, signal.SIGSTOP)
        try:
            os.kill(tenant.pid, signal.SIGCONT)
            eventually(lambda: bed.resident(tenant) < WHOLE)
            tenant.job.say("take(16)")
            time.sleep(0.2)
            resident = bed.resident(tenant)
        finally:
            os.kill(bed.rig.agent.pid, signal.SIGCONT)
        if time.monotonic() - began > 1:  # The shim may have taken the agent to be away.
            return False
        assert (resident, other.job.line()) == (WHOLE - 16, "True")
        return True

    eventually(races_in_time, 30)


def test_a_tenant_whose_kernel_waits_for_its_next_launch_goes_on(bed):
    tenant, other = loaded(bed), bed.start("plain")
    tenant("(go := cuda.kernel('set_flag')), cuda.launch(cuda.kernel('wait_flag'), 78)")
    other.job.say("take(80)")
    assert stays(lambda: bed.resident(tenant) == WHOLE, 0.3)
    tenant("cuda.launch(go, 78, stream=cuda.create_stream()), cuda.synchronize()")
    assert other.job.line() in ("True", repr(REFUSED))
    end(other)
    assert tenant("data.is_intact()") is True


def test_with_the_agent_away_a_tenant_comes_back_once_there_is_room(lone_bed):
    bed = lone_bed()
    first, second = loaded(bed), loaded(bed)
    bed.rig.stop_agent(signal.SIGKILL)
    margin = bed.start("plain")
    assert margin("take(240)") is True
    first.job.say("data.is_intact()")
    assert stays(lambda: bed.resident(first) < BIG, 0.3)
    end(second)
    assert first.job.line() == "True"
    end(margin)

    bed.restart()
    third = loaded(bed)
    bed.rig.stop_agent(signal.SIGKILL)
    bed.restart()
    assert stays(lambda: bed.resident(third) == WHOLE, 0.5)  # Their shims call meanwhile.
    assert first("data.is_intact()") is True and bed.resident(third) < BIG

    os.kill(bed.rig.agent.pid, signal.SIGSTOP)
    end(first)
    assert third("data.is_intact()") is True


def test_with_no_swap_space_an_allocation_fails_and_an_event_says_why(lone_bed):
    bed = lone_bed('[node]\nswap_space = "20Mi"\n[gpus]\nadmission = false')
    tenant, other = loaded(bed), bed.start("plain")
    assert other("take(80)") == REFUSED and bed.resident(tenant) == WHOLE
    eventually(lambda: "swap_space" in str(bed.rig.client.request("GET", "/v1/events")))
    assert other("take(36)") is True
