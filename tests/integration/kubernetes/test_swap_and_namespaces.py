"""Pods with swap, and pods of one name, with the real agent between the stand-ins."""

import grpc
import pytest

from gpuwarden.text import MIB
from integration.kubernetes.test_agent_in_cluster import (  # noqa: F401
    annotate,
    api,
    enter,
    kubelet,
    start,
    wait_for_event,
)
from kubernetes.documents import hami, pod
from waiting import eventually

# ruff: noqa: F811
SWAP = {"gpuwarden.io/swap": "true"}


def test_pods_with_swap_are_booked_counted_and_bounded(rig, api, kubelet):
    raising = 'allow_raising = ["memory_request"]'
    start(rig, f'mode = "plugin"\n{raising}\n[node]\nswap_space = "60000Mi"')
    eventually(kubelet.healthy, 20)

    def limit(key):
        return rig.tenant("a/main")["limits"][key]

    def admit(document):
        api.put("pods", document)
        kubelet.admit(document)
        return document

    def schedulers_free(requested):
        return (
            int(api.node["status"].get("allocatable", {}).get("nvidia.com/gpumem", 0)) - requested
        )

    admit(pod("whole", hami(100, 40960)))
    a, b, _ = (admit(pod(name, hami(10, 30000), annotations=SWAP)) for name in "abc")
    eventually(lambda: schedulers_free(40960 + 90000) == 40960 - 256 + 60000 - 90000)
    with pytest.raises(grpc.RpcError, match="swap_space is 60000 MiB"):
        admit(pod("d", hami(10, 30000), annotations=SWAP))

    def on_the_shared_card():
        return rig.client.request("GET", "/v1/gpus")["gpus"][1]["booked"]["memory_bytes"] // MIB

    assert enter(rig, a, CUDA_VISIBLE_DEVICES="1")("total()") == 30000
    assert (on_the_shared_card(), limit("swap"), limit("memory_request")) == (
        3 * 768,
        True,
        "768Mi",
    )
    annotate(api, a, swap="false", memory_request="4Gi")
    wait_for_event(api, "GPULimitIgnored", 'more needs "swap" in kubernetes.allow_raising')
    assert (on_the_shared_card(), limit("swap"), limit("memory_request")) == (5632, True, "4Gi")
    annotate(api, a, memory_request="20Gi")
    wait_for_event(api, "GPULimitIgnored", "more to wake")
    assert (on_the_shared_card(), limit("memory_request")) == (5632, "4Gi")
    annotate(api, a)
    eventually(lambda: (on_the_shared_card(), limit("swap")) == (3 * 768, True))

    small = pod("small", hami(10, 3000), annotations=SWAP)
    small["spec"]["containers"][0]["resources"]["limits"]["memory"] = "1Gi"
    enter(rig, admit(small), CUDA_VISIBLE_DEVICES="1")("total()")
    wait_for_event(api, "GPULimitIgnored", "1024 MiB leaves no room")
    assert on_the_shared_card() == 3 * 768 + 3000
    assert rig.tenant("small/main")["limits"]["swap"] is False

    # An image that takes no shim shows only once it runs.
    bare = enter(rig, b, shim=False, CUDA_VISIBLE_DEVICES="1")
    assert bare("take(8000)")
    eventually(lambda: schedulers_free(40960 + 93000) == 0)


def test_pods_of_one_name_stay_apart(rig, api):
    start(rig, 'mode = "follow"\n[prometheus]\nhami_names = true')
    for namespace, name, mib in (("red", "web", 2000), ("blue", "web", 3000), ("red", "db", 900)):
        document = pod(f"{namespace}-{name}", hami(10, mib))
        document["metadata"] |= {"namespace": namespace, "name": name}
        api.put("pods", document)
        assert enter(rig, document)("total()") == mib

    refused = rig.cli("set", "web/main", "--cores", "5")
    assert refused.returncode and "use one of blue/web/main, red/web/main" in refused.stderr
    assert rig.cli("set", "db/main", "--cores", "6").stdout.startswith("red/db/main: ")
    assert rig.cli("set", "blue/web/main", "--cores", "7").returncode == 0
    assert [rig.tenant(f"{each}/web/main")["limits"]["cores"] for each in ("red", "blue")] == [
        10,
        7,
    ]
    assert {"red/web/main", "blue/web/main"} <= set(rig.cli("status").stdout.split())
    assert "blue/web/main: " in rig.cli("events", "--tenant", "blue/web/main").stdout
    assert "blue" not in rig.cli("events", "--tenant", "red/web/main").stdout

    def caps_in_history(name):
        tenants = rig.client.request("GET", f"/v1/history?tenant={name}")["tenants"]
        return [each["memory_limit_bytes"][-1] for each in tenants]

    eventually(lambda: caps_in_history("blue/web/main") == [3000 * MIB])
    eventually(lambda: caps_in_history("red/web/main") == [2000 * MIB])
    for family in ("gpuwarden_tenant_memory_limit_bytes", "hami_vgpu_memory_limit_bytes"):
        lines = [each for each in rig.client.text("/metrics").splitlines() if 'pod="web"' in each]
        caps = {'namespace="red"' in s: float(s.split()[-1]) for s in lines if s.startswith(family)}
        assert caps == {True: 2000 * MIB, False: 3000 * MIB}

    def charged():
        return set(rig.cli("usage", "--by", "tenant").stdout.split())

    eventually(lambda: {"red/web/main", "blue/web/main"} <= charged())

    assert rig.cli("suspend", "red/web/main").returncode == 0
    assert [bool(rig.tenant(f"{n}/web/main")["suspended"]) for n in ("red", "blue")] == [
        True,
        False,
    ]
    assert rig.cli("resume", "red/web/main").returncode == 0
