"""The real agent in mode dra, between stand-ins for the API server and the kubelet."""

import json
import shutil
import signal
import threading

import pytest

from gpuwarden.sim import A100
from integration.kubernetes.test_agent_in_cluster import enter
from kubernetes.dra import DraApiServer, call, claim, pod_using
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
    assert api.devices()[1]["capacity"]["memory"]["value"] == "36Gi"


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
