"""Managed memory beyond the cap, which only the operator can grant."""

import pytest

from memory.remote import CONTEXT, REFUSED
from waiting import eventually

CAP = 4000
ROOM = CAP - CONTEXT
POOL = 4 * CAP  # as AlphaFold asks


def refusal(tenant) -> str:
    def messages() -> list[str]:
        events = tenant.rig.client.request("GET", f"/v1/events?tenant={tenant.name}")["events"]
        return [event["message"] for event in events if event["kind"] == "memory_refused"]

    return eventually(messages)[0]


@pytest.mark.parametrize("route", ["managed", "plain"])
def test_only_a_refusal_of_managed_memory_names_the_setting(tenant, route):
    assert tenant.start()(f"take({POOL}, {route!r})") == REFUSED
    assert ("extra_managed_memory" in refusal(tenant)) == (route == "managed")


@pytest.mark.sanitized
def test_the_grant_is_the_whole_tenants_and_is_used_before_the_cap(tenant):
    first, second = tenant.start(), tenant.start()
    room = ROOM - CONTEXT
    said = tenant.rig.cli("set", tenant.name, "--extra-managed-memory", f"{POOL}Mi").stdout
    assert f"extra managed memory {POOL}Mi" in said
    assert first(f"take({room + 2})") == REFUSED
    assert first(f"take({POOL}, 'managed'), info()") == (True, (room, CAP))
    assert second(f"take({room + 2}, 'managed')") == REFUSED
    assert second("take(1000, 'managed'), info()") == (True, (room - 1000, CAP))
    eventually(lambda: tenant.use().get("memory_free_bytes") == (room - 1000) << 20)
    first("give_back()")
    assert first(f"take({room}), take({POOL - 1000}, 'managed'), info()") == (True, True, (0, CAP))
    assert first("take(2, 'managed')") == REFUSED


def test_a_cap_can_fall_below_what_is_granted_and_ending_the_grant_only_refuses(tenant):
    process = tenant.start()
    tenant.set(extra_managed_memory=POOL << 20)
    process(f"take({POOL}, 'managed')")
    eventually(tenant.use)
    tenant.set(memory="1000Mi")
    assert process("take(100)") is True
    tenant.set(extra_managed_memory=None)
    assert process("take(2)") == REFUSED
    eventually(lambda: tenant.deeds() == ["memory_refused"])
    assert process("held.pop(0)(), take(2)") == (None, True)
