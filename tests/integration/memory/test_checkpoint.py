"""A process that cuda-checkpoint has moved off the card is not charged until it is back."""

import pytest

from memory.remote import CONTEXT, REFUSED, Remote, serve
from waiting import eventually

CAP = 4000
ROOM = CAP - CONTEXT


@pytest.mark.sanitized
@pytest.mark.parametrize("context", ["cuda.use_device()", "cuda.create_context()"])
def test_its_room_is_free_at_once_and_is_charged_again_when_it_returns(tenant, context):
    moved, other = tenant.start(None), tenant.start()
    moved(f"{context}, take(1024), take(1024, 'async')")
    left = ROOM - CONTEXT - 2048
    assert other.free() == left
    tenant.rig.simulator.checkpoint(moved.pid)
    assert other(f"take({ROOM}), give_back(), info()") == (True, None, (ROOM, CAP))
    tenant.rig.simulator.restore(moved.pid)
    eventually(lambda: other.free() == left)
    assert other(f"take({left + 2})") == REFUSED


def test_memory_that_outlives_a_context_is_still_charged(tenant):
    holder, other = tenant.start(), tenant.start()
    holder("create_handle(cuda, 2000 * MIB), cuda.call('cuDevicePrimaryCtxReset_v2', 0)")
    assert holder.pid not in tenant.host("nvml_processes()")
    assert other(f"take({ROOM - 1998})") == REFUSED
    assert other(f"take({ROOM - 2000})") is True


def test_a_restore_into_a_full_slice_drains_the_tenant_and_kills_nobody(tenant):
    moved = tenant.start()
    moved(f"take({ROOM})")
    tenant.rig.simulator.checkpoint(moved.pid)
    other = tenant.start()
    assert other(f"take({ROOM})") is True
    eventually(lambda: tenant.use().get("memory_bytes") == CAP << 20)
    tenant.rig.simulator.restore(moved.pid)
    eventually(lambda: tenant.deeds() == ["memory_draining"])
    assert other("take(2)") == REFUSED and moved.job.is_alive()


def test_with_no_agent_to_see_it_return_it_is_charged(lone_tenant):
    moved, other = lone_tenant.start(), lone_tenant.start()
    moved("take(2000)")
    lone_tenant.rig.simulator.checkpoint(moved.pid)
    eventually(lambda: other.free() == ROOM)
    lone_tenant.rig.stop_agent()
    eventually(lambda: other.free() <= ROOM - 2000)


def test_the_simulated_card_has_the_room_meanwhile_and_may_then_refuse_the_restore(tenant):
    simulator, moved, other = tenant.rig.simulator, *(Remote(tenant.rig.spawn(serve)) for _ in "ab")
    moved("take(150_000)")
    simulator.checkpoint(moved.pid)
    assert other("take(150_000)") is True
    with pytest.raises(ValueError, match="refused"):
        simulator.restore(moved.pid)
    for process, free in ((moved, 49_400 - CONTEXT), (other, 199_400)):
        process.job.process.kill()
        process.job.process.wait()
        eventually(lambda free=free: tenant.host("nvml_memory()")[0][0] == free)
