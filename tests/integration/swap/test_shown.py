"""What the API, status, top and the metrics say of a tenant that is swapped out and comes back."""

import re

from prometheus_client.parser import text_string_to_metric_families

from memory.calls import MIB
from memory.swapping import BIG, CONTEXT_MIB
from waiting import eventually

NO_ROOM = "room that no swap can make"


def figures(rig, tenant: str | None = None) -> dict[str, float]:
    return {
        sample.name.removeprefix("gpuwarden_"): sample.value
        for family in text_string_to_metric_families(rig.client.text("/metrics"))
        for sample in family.samples
        if sample.labels.get("tenant") == tenant and sample.labels.get("gpu", "0") == "0"
    }


def printed(rig, *command: str) -> str:
    done = rig.cli(*command, env=rig.environment | {"COLUMNS": "200"})
    assert done.returncode == 0, done.stderr
    return re.sub(" +", " ", done.stdout)


def test_a_swap_a_wait_and_a_wake_up_are_shown_everywhere(bed):
    rig, other = bed.rig, bed.start("plain")
    assert other("take(2)") is True
    assert "swap" not in printed(rig, "status").replace(other.name, "").lower()
    tenant = bed.start("guaranteed")
    tenant(f"data.add({BIG})")
    assert other("take(48)") is True
    resident = bed.resident(tenant)
    swapped, name = CONTEXT_MIB + BIG - resident, tenant.name
    tenant.job.say("data.is_intact()")
    eventually(lambda: figures(rig, name).get("tenant_waits_for_memory"))

    sizes = {"resident": resident, "swapped": swapped, "unmovable": CONTEXT_MIB}
    use, metrics = rig.use(name), figures(rig, name)
    for place, mib in sizes.items():
        assert use["swap"][f"{place}_bytes"] == metrics[f"tenant_memory_{place}_bytes"] == mib * MIB
    assert swapped > 0 and use["processes"][0]["swapped_bytes"] == swapped * MIB
    assert (rig.tenant(name)["waits_for"], rig.use(other.name)["swap"]) == (NO_ROOM, None)
    assert metrics["tenant_memory_request_bytes"] == 40 * MIB
    card, unmovable = rig.gpus()[0]["swap"], CONTEXT_MIB + bed.resident(other)
    assert (card["swapped_bytes"], card["unmovable_bytes"]) == (swapped * MIB, unmovable * MIB)
    space = rig.client.request("GET", "/v1/gpus")["swap_space"]
    assert swapped * MIB <= space["used_bytes"] == figures(rig)["agent_swap_space_used_bytes"]
    status, top = printed(rig, "status"), printed(rig, "top")
    assert f"waiting for {NO_ROOM}" in status and "memory request 40Mi, swap" in status
    assert f"{name} 0 {resident} {swapped} {CONTEXT_MIB} 0 - -" in status
    assert "% waiting" in top and f"{resident} resident, {swapped} swapped" in top

    other("give_back()")
    assert tenant.job.line() == "True"
    eventually(lambda: figures(rig, name)["tenant_wakes_total"] == 1)
    swap, metrics = rig.use(name)["swap"], figures(rig, name)
    delay = swap["last_wake_seconds"]
    assert delay == metrics["tenant_wake_seconds_total"] == metrics["tenant_last_wake_seconds"] > 0
    assert (swap["swapped_bytes"], rig.tenant(name)["waits_for"]) == (0, None)
    assert f" 1 {delay:.3f} {delay:.3f}" in printed(rig, "status")
    assert printed(rig, "set", name, "--no-swap").endswith("memory request 40Mi\n")
    eventually(lambda: rig.gpus()[0]["swap"] is None)


def test_a_process_without_the_shim_is_said_to_be_unmovable(bed):
    tenant = bed.start(LD_AUDIT="")
    assert tenant("take(4)") is True
    eventually(lambda: bed.rig.use(tenant.name).get("swap"))
    use = bed.rig.use(tenant.name)
    assert f"pid {tenant.pid} cannot swap without the shim" in use["reason"]
    assert use["swap"]["unmovable_bytes"] == use["swap"]["resident_bytes"] > 0
