"""The real agent in mode dra, between stand-ins for the API server and the kubelet."""

import json
import shutil
import signal
import threading
from pathlib import Path

import pytest

from gpuwarden.sim import A100, SimulatedGpu
from integration.kubernetes.test_agent_in_cluster import enter
from kubernetes.dra import DraApiServer, call, claim, pod_using, pod_with
from memory.remote import Remote, serve
from waiting import eventually


@pytest.fixture
def api(rig):
    with DraApiServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        kubeconfig = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": url}}],
            "users": [{"name": "u", "user": {"token": "t"}}],
        }
        (rig.directory / "kubeconfig").write_text(json.dumps(kubeconfig))
        yield server
        server.is_away = True
        server.end_watches(500)
        server.shutdown()


def settings(rig) -> str:
    return f"""
        [kubernetes]
        mode = "dra"
        node = "n1"
        kubeconfig = "{rig.directory}/kubeconfig"
        registry_folder = "{rig.directory}"
        cdi_folder = "{rig.directory}/cdi"
        """


def prepare(rig, api, pod, *claims) -> None:
    for each in claims:
        api.put("resourceclaims", each)
    api.put("pods", pod)
    answers = call(rig.directory / "gpu.gpuwarden.io.sock", "Prepare", *claims)
    assert [each.error for each in answers.values()] == [""] * len(claims)


def test_claims_are_prepared_divided_and_outlast_restarts(rig, api):
    socket, cdi = rig.directory / "gpu.gpuwarden.io.sock", rig.directory / "cdi"
    config = settings(rig)

    def restart(meanwhile):
        rig.stop_agent(signal.SIGKILL)
        meanwhile()
        rig.start_agent(config=config, gpus=[A100, A100])

    def specs():
        return {path.name: path.read_text() for path in cdi.glob("*.json")}

    rig.start_agent(config=config, gpus=[A100, A100])
    devices = eventually(api.devices, 20)
    assert [each["capacity"]["memory"]["value"] for each in devices] == ["40Gi"] * 2
    device = devices[1]["name"]
    good, bad = claim("good", device, 40, "8Gi", policy="strict"), claim("bad", device, weight=0)
    first = pod_using("first", "good")
    for each in (good, bad):
        api.put("resourceclaims", each)
    api.put("pods", first, silently=True)

    answers = call(socket, "Prepare", good, bad)
    assert "claim ml/bad: its parameter 'weight'" in answers["bad"].error
    ((spec,),) = [json.loads(text)["devices"] for text in specs().values()]
    assert answers["good"].devices[0].cdi_device_ids == [f"gpuwarden.io/claim={spec['name']}"]
    uuid = devices[1]["attributes"]["uuid"]["string"]
    assert f"CUDA_VISIBLE_DEVICES={uuid}" in spec["containerEdits"]["env"]
    written = specs()
    assert (call(socket, "Prepare", good)["good"], specs()) == (answers["good"], written)

    # The kubelet prepares a claim only for its first pod.
    one = enter(rig, first, env=["CUDA_DEVICE_MEMORY_LIMIT=30g"], CUDA_VISIBLE_DEVICES=uuid)
    assert one("total()") == 8192
    api.put("pods", second := pod_using("second", "good"), silently=True)
    assert enter(rig, second, CUDA_VISIBLE_DEVICES=uuid)("total()") == 4096
    eventually(lambda: rig.tenant("first/main")["limits"]["cores"] == 20)
    assert api.writes == 1
    api.put("pods", second, "DELETED")
    eventually(lambda: rig.tenant("first/main")["limits"]["cores"] == 40)
    stored = rig.directory / "claims.json"
    eventually(lambda: len(json.loads(stored.read_text())["uses"]) == 1)

    def reboot_with_no_api_server():
        shutil.rmtree(cdi)
        api.is_away = True

    restart(reboot_with_no_api_server)
    eventually(lambda: specs() == written, 20)
    assert call(socket, "Prepare", good)["good"] == answers["good"]

    api.is_away = False
    api.put("resourceclaims", forgotten := claim("forgotten", device))
    assert not call(socket, "Prepare", forgotten)["forgotten"].error and len(specs()) == 2
    del forgotten["status"]
    restart(lambda: None)
    eventually(lambda: specs() == written, 20)

    def damage():
        stored.write_text("{")
        (cdi / "gpuwarden-claim-stale.json").write_text("{}")

    restart(damage)
    eventually(
        lambda: specs() == written and "good" in (stored.read_text() if stored.exists() else ""), 20
    )
    assert list(rig.directory.glob("claims.json.damaged-*"))
    eventually(lambda: rig.tenant("first/main")["limits"]["cores"] == 40)
    assert api.writes == 1

    api.put("pods", first, "DELETED")
    for _ in range(2):
        assert not call(socket, "Unprepare", good)["good"].error
        assert not specs() and not json.loads(stored.read_text())["claims"]

    # A card's settings are followed, here by a server that lacks the gate.
    api.has_gate = False
    rig.client.request("PATCH", "/v1/gpus/0", {"max_cores": 50})
    eventually(lambda: api.devices()[0]["capacity"]["cores"]["value"] == "50")
    eventually(lambda: "DRAConsumableCapacity" in json.dumps(rig.client.request("GET", "/healthz")))

    # So is what a tenant outside Kubernetes books.
    outsider = Remote(rig.run("--cores 30 --memory 4Gi", serve, CUDA_VISIBLE_DEVICES=uuid))
    assert outsider("total()") == 4096
    eventually(lambda: api.devices()[1]["capacity"]["cores"]["value"] == "70")
    # For a reading, its context may be on the card and belong to nobody.
    eventually(lambda: api.devices()[1]["capacity"]["memory"]["value"] == "36Gi", 20)


def test_mig_instances_are_offered_in_place_of_their_card(rig, api):
    rig.start_agent(config=settings(rig) + "follow_mig_label = true", gpus=[A100])
    api.node["metadata"]["labels"] = {"nvidia.com/mig.config": "all-3g.20gb"}
    api.put("nodes", api.node)
    devices = eventually(lambda: len(api.devices()) == 2 and api.devices(), 20)
    assert [each["attributes"]["profile"] for each in devices] == [{"string": "3g.20gb"}] * 2

    api.put("resourceclaims", half := claim("half", devices[1]["name"], 50, "2Gi"))
    api.put("pods", user := pod_using("user", "half"))
    assert not call(rig.directory / "gpu.gpuwarden.io.sock", "Prepare", half)["half"].error
    uuid = devices[1]["attributes"]["uuid"]["string"]
    assert enter(rig, user, CUDA_VISIBLE_DEVICES=uuid)("total()") == 2048

    # The smaller of a container's two instances does not cap the larger.
    pair = [claim("small", devices[0]["name"]), claim("large", devices[1]["name"], 20, "4Gi")]
    prepare(rig, api, both := pod_with("both", main=["small", "large"]), *pair)
    assert enter(rig, both, CUDA_VISIBLE_DEVICES=uuid)("total()") == 4096


def test_several_claims_outsiders_swap_weight_and_health(rig, api):
    small = SimulatedGpu(memory_mib=2048, context_mib=100, mig=False)  # So that little is swapped.
    rig.start_agent(config=settings(rig) + '[node]\nswap_space = "4Gi"', gpus=[small, A100])
    devices = eventually(api.devices, 20)
    names = [each["name"] for each in devices]
    uuids = [each["attributes"]["uuid"]["string"] for each in devices]

    def cards_listed(document) -> list[list[str]]:
        path = rig.directory / f"cdi/gpuwarden-claim-{document['metadata']['uid']}.json"
        (device,) = json.loads(path.read_text())["devices"]
        mounts = {m["containerPath"]: m["hostPath"] for m in device["containerEdits"]["mounts"]}
        return [Path(v).read_text().split() for k, v in mounts.items() if k == "/.gpuwarden/cards"]

    # Any list of cards that a container may get names all of its own, and none of another's.
    own, named = claim("own", names[0], memory="200Mi"), claim("named", names[1], memory="3Gi")
    common = claim("common", names[0], memory="100Mi")
    for each in (own, common):
        each["metadata"]["ownerReferences"] = [{"kind": "Pod"}]
    several = pod_with("several", main=["own", "named", "common"], side=["common"])
    prepare(rig, api, several, own, named, common)
    assert list(map(cards_listed, (own, named, common))) == [[uuids], [], []]
    main = enter(rig, several)
    assert (main("total(0)"), main("total(1)")) == (250, 3072)
    enter(rig, several, "side", shim=False, CUDA_VISIBLE_DEVICES=uuids[1])

    def strays() -> list[str]:
        return [each for each in rig.cli("events").stdout.splitlines() if "not granted" in each]

    assert all("several/side" in each for each in eventually(strays))

    # The scheduler has allocated it, but an outsider gets there before the kubelet.
    outsider = rig.run("--cores 60", serve, CUDA_VISIBLE_DEVICES=uuids[1])
    assert Remote(outsider)("total()")
    api.put("resourceclaims", late := claim("late", names[1], 50))
    api.put("pods", pod_using("late", "late"))

    def refusal() -> str:
        return call(rig.directory / "gpu.gpuwarden.io.sock", "Prepare", late)["late"].error

    assert "50 cores are asked, and 30 of 100 are free" in refusal()
    outsider.process.stdin.close()
    eventually(lambda: not refusal())

    def start(name: str, card: int, **parameters) -> Remote:
        document = pod_using(name, name)
        prepare(rig, api, document, claim(name, names[card], 0, "1200Mi", **parameters))
        return enter(rig, document, CUDA_VISIBLE_DEVICES=uuids[card])

    # Claims with swap hold more than the card has.
    rig.client.request("PATCH", "/v1/gpus/0", {"memory_overcommit": 200})
    assert [start(name, 0, swap=True)("take(1000)") for name in "ab"] == [True, True]

    light, heavy = start("light", 1, weight=1), start("heavy", 1, weight=3)
    for each in (light, heavy):
        each.job.say("any(work(0.005) for _ in range(10**6))")
    rig.settles({light.pid: 25, heavy.pid: 75}, within=5, gpu=1)

    # A failed card is withdrawn, and its pods run on.
    rig.simulator.raise_xid(1, 79)
    eventually(lambda: [each["name"] for each in api.devices()] == names[:1])
    assert main("total(1)") == 3072
    api.node["metadata"]["annotations"] = {"gpuwarden.io/clear-xids": "1"}
    api.put("nodes", api.node)
    eventually(lambda: len(api.devices()) == 2)
