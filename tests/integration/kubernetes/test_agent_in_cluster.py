"""The real agent, between stand-ins for the API server and the kubelet."""

import hashlib
import json
import signal
import subprocess
import sys
import threading
import time

import grpc
import pytest

from gpuwarden.discovery.layouts import CONTAINERD_TASKS
from gpuwarden.kubernetes import strays
from gpuwarden.sim import A100
from kubernetes.documents import container, hami, pod
from kubernetes.stand_ins import ApiServer, Kubelet
from memory.remote import Remote, serve
from waiting import eventually


@pytest.fixture
def api(rig):
    with ApiServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        kubeconfig = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [
                {"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}
            ],
            "users": [{"name": "u", "user": {"token": "t"}}],
        }
        (rig.directory / "kubeconfig").write_text(json.dumps(kubeconfig))
        yield server
        server.is_away = True
        server.end_watches(500)
        server.shutdown()


@pytest.fixture
def kubelet(rig):
    kubelet = Kubelet(rig.directory / "kubelet")
    kubelet.start()
    yield kubelet
    kubelet.stop()


def start(rig, settings: str) -> None:
    config = f"""
        [kubernetes]
        node = "n1"
        kubeconfig = "{rig.directory}/kubeconfig"
        plugin_folder = "{rig.directory}/kubelet"
        pod_resources_socket = "{rig.directory}/kubelet/kubelet.sock"
        {settings}"""
    rig.start_agent(config=config, gpus=[A100, A100])


def enter(rig, document, name="main", *, shim=True, env=(), **variables) -> Remote:
    """Start a container, whose id the API server never learns."""
    uid = document["metadata"]["uid"]
    key = hashlib.sha256(f"{uid}{name}".encode()).hexdigest()
    bundle = rig.directory / "run" / CONTAINERD_TASKS / "k8s.io" / key
    bundle.mkdir(parents=True, exist_ok=True)
    spec = {"annotations": {"io.kubernetes.cri.container-name": name}, "process": {"env": env}}
    (bundle / "config.json").write_text(json.dumps(spec))
    cgroup = rig.cgroup(f"kubepods/pod{uid}/{key}")
    return Remote(rig.spawn(serve, cgroup=cgroup, **variables, **(rig.shim() if shim else {})))


def annotate(api, document, *, silently=False, **limits) -> None:
    document["metadata"]["annotations"] = {f"gpuwarden.io/{k}": v for k, v in limits.items()}
    api.put("pods", document, silently=silently)


def wait_for_event(api, reason, words):
    eventually(lambda: any(words in text for text in api.said(reason)))


def test_the_plugin_grants_bounds_and_outlasts_every_outage(rig, api, kubelet):
    settings = 'mode = "plugin"\nallow_raising = ["cores"]'
    start(rig, settings)
    uuids = [gpu["uuid"] for gpu in rig.client.request("GET", "/v1/gpus")["gpus"]]
    eventually(kubelet.healthy, 20)

    def limit(key):
        return rig.tenant("a/main")["limits"][key]

    def capacity(name):
        return api.node["status"].get("allocatable", {}).get(name)

    # All are bound at once, and admitted in another order. The watch has told of none.
    a = pod("a", hami(30, "20k"), init=[hami(10, 3000, name="first")])
    b, large, c = pod("b", hami(80, 1000)), pod("large", hami(75, 1000)), pod("c", hami(20, 1000))
    for document in (c, large, b, a):
        api.put("pods", document, silently=True)
    given = kubelet.admit(a)
    assert {each["NVIDIA_VISIBLE_DEVICES"] for each in given.values()} == {uuids[0]}
    assert kubelet.admit(b)["main"]["NVIDIA_VISIBLE_DEVICES"] == uuids[1]
    with pytest.raises(grpc.RpcError, match="on GPU 0: 75 cores are asked, and 70 of 100 are free"):
        kubelet.admit(large)
    assert kubelet.admit(c)["main"]["NVIDIA_VISIBLE_DEVICES"] == uuids[1]
    eventually(lambda: sum(uuids[1] in name for name in kubelet.healthy()) == 2)  # It is full.
    eventually(lambda: capacity("volcano.sh/vgpu-cores") == "70")
    assert capacity("nvidia.com/gpucores") == "200"

    first = enter(rig, a, "first")
    assert first("total()") == 3000
    first.job.process.kill()
    main = enter(rig, a, env=["GPU_CORE_UTILIZATION_POLICY=force"])
    assert main("total()") == 20000 and limit("policy") == "strict"

    annotate(api, a, cores="50", memory="30Gi", policy="elastic", silently=True)
    api.end_watches(410)
    eventually(lambda: limit("cores") == 50)
    assert (limit("memory"), limit("policy")) == ("20000Mi", "strict")
    assert not rig.events("kubernetes_problem")
    annotate(api, c, cores="21")
    wait_for_event(api, "GPULimitIgnored", "no room on GPU 1")
    annotate(api, a, cores="50", memory="2Gi")
    eventually(lambda: main("total()") == 2048)
    eventually(lambda: '"2Gi"' in rig.paths.stored_pods.read_text())

    api.is_away = True
    rig.stop_agent(signal.SIGKILL)
    start(rig, settings)
    assert enter(rig, b, CUDA_VISIBLE_DEVICES="1")("total()") == 1000
    assert rig.client.request("GET", "/v1/gpus")["gpus"][0]["booked"]["cores"] == 50
    greedy = enter(rig, c, shim=False, CUDA_VISIBLE_DEVICES="1")
    greedy.job.say("take(3000)")
    eventually(lambda: rig.events("memory_kill"))
    health = rig.client.request("GET", "/healthz")
    assert health["status"] == "degraded"
    assert any(each.startswith("Kubernetes: watching pods: ") for each in health["problems"])
    assert "watching pods" not in str(rig.client.request("GET", "/v1/gpus")["problems"])
    kubelet.stop()
    kubelet.start()
    api.node["status"], api.is_away = {}, False
    rig.simulator.raise_xid(1, 48)
    rig.simulator.raise_xid(1, 63)  # A harmless one, which usually follows.
    eventually(lambda: api.said("GPUMemoryKill"), 20)
    eventually(lambda: kubelet.healthy() and all(uuids[0] in name for name in kubelet.healthy()))
    eventually(lambda: capacity("volcano.sh/vgpu-cores") == "50", 20)
    eventually(lambda: "watching pods works again" in str(rig.events("kubernetes_recovered")), 20)
    assert main("total()") == 2048
    api.put("pods", a, "DELETED")
    eventually(lambda: capacity("volcano.sh/vgpu-cores") == "100")
    labels = 'container="main",gpu="1",namespace="ml",node="n1",owner="ml",pod="b"'
    eventually(lambda: labels in rig.client.text("/metrics"))


def test_no_pod_gets_onto_another_card_or_past_the_default(rig, api, kubelet):
    start(rig, 'mode = "plugin"\n[default]\nmemory = "2Gi"')
    uuids = [gpu["uuid"] for gpu in rig.client.request("GET", "/v1/gpus")["gpus"]]
    eventually(kubelet.healthy, 20)
    sidecar = hami(30, 30000, name="side", restartPolicy="Always")
    pair = pod("pair", hami(30, 30000), init=[sidecar])
    every, named = (
        pod(v, hami(10, 1000, env={"NVIDIA_VISIBLE_DEVICES": v})) for v in ("all", "void")
    )
    greedy, modest = (
        pod(name, container(), annotations={"gpuwarden.io/memory": size})
        for name, size in (("greedy", "100%"), ("modest", "1Gi"))
    )
    for document in (pair, every, named, greedy, modest):
        api.put("pods", document)

    assert [each["NVIDIA_VISIBLE_DEVICES"] for each in kubelet.admit(pair).values()] == uuids
    assert kubelet.admit(every)["main"]["NVIDIA_VISIBLE_DEVICES"] == uuids[0]
    stray = enter(rig, every, shim=False, CUDA_VISIBLE_DEVICES="1")
    wait_for_event(api, "GPUNotGranted", "on GPU 1")
    # Bare contexts are no cause to kill, though together they pass the allowance.
    beside = [enter(rig, every, shim=False, CUDA_VISIBLE_DEVICES="1") for _ in range(2)]
    assert all(each("take(1000)") for each in beside)
    eventually(lambda: rig.tenant("all/main")["gpus"][0]["memory_bytes"] > 3000 << 20)
    stray.job.say("take(5000)")
    eventually(lambda: stray.job.process.poll() == -signal.SIGKILL)
    assert all(each("take(1)") for each in beside) and len(rig.events("memory_kill")) == 1
    assert "handed over by variable" in rig.cli("doctor").stdout
    with pytest.raises(grpc.RpcError, match="main sets NVIDIA_VISIBLE_DEVICES"):
        kubelet.admit(named)
    assert (enter(rig, greedy)("total()"), enter(rig, modest)("total()")) == (2048, 1024)

    # A known pod starts without the API server, though an old kubelet lists one that has ended.
    done, late = pod("done", container()), pod("late", hami(10, 1000))
    done["status"]["phase"] = "Succeeded"
    kubelet.list_only(done)
    api.put("pods", done)
    api.put("pods", late)
    eventually(lambda: '"late"' in rig.paths.stored_pods.read_text())
    api.is_away = True
    assert kubelet.admit(late)["main"]["NVIDIA_VISIBLE_DEVICES"] == uuids[0]


def test_a_stray_keeps_what_it_took_while_no_agent_ran(rig, api, kubelet):
    start(rig, 'mode = "plugin"')
    eventually(kubelet.healthy, 20)
    api.put("pods", document := pod("old", hami(10, 9000)))
    kubelet.admit(document)
    eventually(lambda: "GPU-" in rig.paths.stored_pods.read_text())
    rig.stop_agent(signal.SIGKILL)
    stray = enter(rig, document, shim=False, CUDA_VISIBLE_DEVICES="1")
    stray("take(8000)")
    start(rig, 'mode = "plugin"')
    wait_for_event(api, "GPUNotGranted", "keeps what it holds")
    wait_for_event(api, "GPUMemoryDraining", "on GPU 1")
    assert stray("take(100)") and not rig.events("memory_kill")


def test_a_container_that_nothing_names_is_neither_booked_twice_nor_a_stray(rig, api, kubelet):
    start(rig, 'mode = "plugin"')
    eventually(kubelet.healthy, 20)
    pair = pod("pair", hami(50, 20480), hami(50, 20480, name="other"))
    single = pod("single", hami(10, 9000))
    for document in (pair, single):
        api.put("pods", document)
        kubelet.admit(document)

    def unnamed(document, digit: str) -> Remote:
        cgroup = rig.cgroup(f"kubepods/pod{document['metadata']['uid']}/{digit * 64}")
        return Remote(rig.spawn(serve, cgroup=cgroup))

    unnamed(pair, "a")("take(100)")
    eventually(lambda: "a" * 12 in rig.client.text("/v1/tenants"))
    assert rig.client.request("GET", "/v1/gpus")["gpus"][0]["booked"]["tenants"] == 2
    assert not rig.events("overbooked")
    unnamed(single, "b")("take(100)")  # It may be a sidecar, though only `main` has a grant.
    eventually(lambda: "single/main" in rig.client.text("/v1/tenants"))
    assert rig.tenant("single/main")["gpus"][0]["memory_bytes"] > 0
    time.sleep(2 * strays.INTERVAL)
    assert not rig.events("pod_strayed")


def test_a_quiet_agent_writes_nothing_while_memory_in_use_wobbles(rig, api, kubelet):
    start(rig, 'mode = "plugin"')

    def total() -> int:
        return int(api.node["status"].get("allocatable", {}).get("nvidia.com/gpumem", 0))

    eventually(lambda: kubelet.healthy() and total(), 20)
    whole = total()
    outsider = Remote(rig.spawn(serve))
    outsider("take(3100)")
    eventually(lambda: total() <= whole - 3100)
    time.sleep(0.6)  # For the devices' counts.
    before = len(api.history), len(api.events)
    for _ in range(3):
        outsider("take(100)")
        time.sleep(0.6)
    outsider.job.process.kill()
    time.sleep(1)
    assert (len(api.history), len(api.events)) == before

    # But room does not idle once a pod waits for it.
    large = pod("large", hami(10, 40000), hami(10, 40000, name="other"))
    large["status"]["conditions"] = [{"reason": "Unschedulable"}]
    api.put("pods", large)
    eventually(lambda: total() == whole)


def test_a_pod_that_could_never_fit_is_held_off_or_parked_across_a_restart(rig, api, kubelet):
    def replica(name, priority):
        document = pod(name, hami(10, 50000))
        document["metadata"]["ownerReferences"] = [{"uid": str(priority), "controller": True}]
        document["spec"]["priority"] = priority
        api.put("pods", document)
        return document

    def headroom() -> int:
        return int(api.node["status"].get("allocatable", {}).get("nvidia.com/gpumem", 0)) - 1000

    start(rig, 'mode = "plugin"')
    eventually(lambda: kubelet.healthy() and headroom() > 50000, 20)
    api.put("pods", running := pod("running", hami(10, 1000)))
    kubelet.admit(running)
    with pytest.raises(grpc.RpcError, match=r"no single GPU.*ask for less"):
        kubelet.admit(refused := replica("refused", 0))
    eventually(lambda: headroom() == 40960)
    refused["status"]["phase"] = "Failed"
    api.put("pods", refused)
    eventually(rig.paths.stored_refusals.exists)

    rig.stop_agent(signal.SIGKILL)
    api.node["status"], kubelet.devices["nvidia.com/gpu"] = {}, ()
    start(rig, 'mode = "plugin"')
    eventually(lambda: kubelet.healthy() and headroom() > 0, 20)
    assert headroom() == 40960
    # Held off, this one would have `running` evicted for nothing.
    assert kubelet.admit(replica("urgent", 9)) == {"main": {}}
    wait_for_event(api, "GPURefused", "stays Pending")
    # No total tells these two from the refused kind, so its next pod is parked to let them in.
    pair = pod("pair", hami(10, 30000), hami(10, 30000, name="other"))
    pair["status"]["conditions"] = [{"reason": "Unschedulable"}]
    api.put("pods", pair)
    eventually(lambda: headroom() >= 60000 + 50000)  # The total covers the parked pod too.
    assert kubelet.admit(replica("again", 0)) == {"main": {}}


def test_it_follows_another_scheduler_and_the_mig_label(rig, api):
    start(rig, 'mode = "follow"\nfollow_mig_label = true')
    uuid = rig.client.request("GET", "/v1/gpus")["gpus"][0]["uuid"]
    key = "hami.io/vgpu-devices-allocated"
    a = pod("a", container("idle"), hami(), annotations={key: f";{uuid},NVIDIA,3000,30:;"})
    odd = pod("odd", container(), annotations={"gpuwarden.io/memory": "8"})
    api.put("pods", a)
    api.put("pods", odd)
    main, guessed = enter(rig, a), enter(rig, odd)
    assert (main("total()"), guessed("total()")) == (3000, 4096)
    a["metadata"]["annotations"] = {key: f";{uuid},NVIDIA,9000,90:;", "gpuwarden.io/cores": "20"}
    api.put("pods", a)
    eventually(lambda: rig.tenant("a/main")["limits"]["cores"] == 20)
    assert main("total()") == 3000
    wait_for_event(api, "GPULimitUnreadable", "has no unit")

    # Their library lets it fill its slice, and NVML then shows more than that.
    full = pod("full", hami(10, 2000), annotations={key: f"{uuid},NVIDIA,2000,10:;"})
    api.put("pods", full)
    filler = enter(rig, full, shim=False)
    filler("take(1990)")
    eventually(lambda: api.said("GPUMemoryWarning"))
    assert filler.job.process.poll() is None and not rig.events("memory_kill")
    api.put("pods", full, "DELETED")

    def label(value):
        api.node["metadata"]["labels"] = {"nvidia.com/mig.config": value}
        api.put("nodes", api.node)

    label("1g.5gb")
    wait_for_event(api, "MIGLayoutFailed", "all-1g.5gb")
    for remote in (main, guessed, filler):
        remote.job.process.kill()
    label("all-1g.5gb")
    wait_for_event(api, "MIGLayoutFailed", "ml/a has a card")
    api.put("pods", a, "DELETED")
    eventually(lambda: api.said("MIGLayoutApplied"), 20)
    gpus = "GET", "/v1/gpus"
    eventually(lambda: len(rig.client.request(*gpus)["gpus"][1]["instances"] or ()) == 7)


def test_the_libraries_are_loaded_only_when_needed_and_missed_clearly():
    script = """if True:
        import sys
        from gpuwarden import config, daemon, kubernetes
        kubernetes.load(config.sections.KubernetesSettings())
        assert not {"grpc", "kubernetes_asyncio", "google.protobuf"} & sys.modules.keys()
        sys.modules["kubernetes_asyncio"] = None
        kubernetes.load(config.sections.KubernetesSettings(mode="follow"))"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stderr.endswith("run `pip install '.[kubernetes]'`\n")


def test_a_pods_near_misses_are_named_and_it_is_not_refused(rig, api, kubelet):
    start(rig, 'mode = "plugin"')
    eventually(kubelet.healthy, 20)
    document = pod(
        "a",
        container(limits={"nvidia.com/gpu": 1, "nvidia.com/gpucore": 30}),
        annotations={"gpuwarden/memory": "1Gi"},
        labels={"gpuwarden.com/weight": "2"},
    )
    api.put("pods", document)
    assert kubelet.admit(document)["main"]
    enter(rig, document)("total()")
    found = rig.doctors_warnings()
    for meant in ("nvidia.com/gpucores?", "gpuwarden.io/memory?", "gpuwarden.io/weight?"):
        assert meant in found
        wait_for_event(api, "GPULimitUnreadable", meant)
