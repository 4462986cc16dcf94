"""Pods like HAMi's examples/nvidia, and KAI's fractions, through the plugin."""

import signal
from dataclasses import dataclass, field

import grpc
import pytest

from gpuwarden.kubernetes.pod_store import load
from integration.kubernetes import test_agent_in_cluster as in_cluster
from kubernetes.documents import container, pod
from waiting import eventually

api, kubelet = in_cluster.api, in_cluster.kubelet
WHOLE = 40960


@dataclass
class Example:
    """What a pod asks for, less `nvidia.com/`, and what it then has on each of its cards."""

    limits: dict[str, int]
    cards: tuple[int, ...]
    mib: int = WHOLE
    cores: int = 100
    annotations: dict[str, str] = field(default_factory=dict)  # {0} and {1} are the UUIDs
    told: str = ""  # where it does not behave as HAMi's docs say
    scheduler: str = "default-scheduler"


def part(cards: int, percent: int, cores: int) -> dict[str, int]:
    return {"gpu": cards, "gpumem-percentage": percent, "gpucores": cores}


def wish(key: str, value: str, *cards: int) -> Example:
    return Example({"gpu": len(cards) or 1}, cards, annotations={f"nvidia.com/{key}": value})


GPU_POLICY, NODE_POLICY = "hami.io/gpu-scheduler-policy", "hami.io/node-scheduler-policy"
SMALL = {"gpu": 1, "gpumem": 3000, "gpucores": 30}
# The pods of one example run together. One with no cards is refused. The node's default is spread.
EXAMPLES = {
    "default_use": [Example(SMALL, (0,), 3000, 30)],
    "default_use_legacy": [Example({"gpu": 2}, (0, 1))],
    "example": [Example({"gpu": 1, "gpumem": 3000}, (0,), 3000, None)],
    "specify_card_type_not_use": [
        wish("nouse-gputype", "1080,simulated"),
        wish("nouse-gputype", "1080,2080", 0, 1),
    ],
    "specify_card_type_to_use": [
        wish("use-gputype", "A100,V100"),
        wish("use-gputype", "V100,Simulated", 0, 1),
    ],
    "specify_uuid_not_use": [wish("nouse-gpuuuid", "{0}", 1)],
    "specify_uuid_to_use": [wish("use-gpuuuid", "GPU-elsewhere,{1}", 1)],
    "use_as_normal": [Example({"gpu": 1}, (0,)), Example({"gpu": 1}, (1,))],
    "use_exclusive_card": [Example(part(2, 100, 100), (0, 1))],
    "use_memory_fraction": [Example(part(2, 50, 30), (0, 1), 20480, 30)],
    "use_sharing_card": [
        wish("use-gpuuuid", "{1}", 1),
        Example(part(1, 40, 60), (0,), 16384, 60),
        Example(part(1, 60, 40), (0,), 24576, 40),
    ],
    "vllm_cross_vgpu": [Example(part(2, 30, 30), (0, 1), 12288, 30)],
    "specify_scheduling_policy": [
        Example(SMALL, (0,), 3000, 30),
        Example(SMALL, (0,), 3000, 30, {GPU_POLICY: "binpack", NODE_POLICY: "spread"}, NODE_POLICY),
        Example(SMALL, (1,), 3000, 30, {NODE_POLICY: "spread"}, scheduler="gpu-spread"),
    ],
    "dynamic_mig_example": [
        Example(
            {"gpu": 2, "gpumem": 8000},
            *((0, 1), 8000, None),
            {"nvidia.com/vgpu-mode": "mig", GPU_POLICY: "binpack"},
            told="nvidia.com/vgpu-mode",
        )
    ],
    # It reaches a node only if another plugin offers that resource.
    "mig_example": [Example({"mig-3g.20gb": 1}, (), told="nvidia.com/mig-3g.20gb")],
}


def gpus(rig) -> list[dict]:
    return rig.client.request("GET", "/v1/gpus")["gpus"]


def ignored(rig, name: str) -> list[str]:
    events = rig.events("limit_ignored") + rig.events("limit_unreadable")
    return [event["message"] for event in events if event["pod"]["name"] == name]


def test_hamis_examples(rig, api, kubelet):
    in_cluster.start(rig, 'mode = "plugin"\nplacement = "spread"')
    uuids = [gpu["uuid"] for gpu in gpus(rig)]

    def run(name: str, example: Example):
        limits = {f"nvidia.com/{key}": count for key, count in example.limits.items()}
        annotations = {key: text.format(*uuids) for key, text in example.annotations.items()}
        document = pod(name, container(limits=limits), annotations=annotations)
        document["spec"]["schedulerName"] = example.scheduler
        api.put("pods", document)
        if example.told:
            eventually(lambda: example.told in "".join(ignored(rig, name)))
        if not example.cards:
            if "gpu" in example.limits:
                with pytest.raises(grpc.RpcError, match="gputype rules out its type, Simulated"):
                    kubelet.admit(document)
            return document
        given = kubelet.admit(document)["main"]["NVIDIA_VISIBLE_DEVICES"]
        assert given == ",".join(uuids[card] for card in example.cards), name
        [stored] = (each for each in load(rig.paths.stored_pods) if each.name == name)
        for granted in stored.grants["main"].cards.values():
            mib = granted.memory.on_card(WHOLE << 20) >> 20
            assert (mib, granted.cores) == (example.mib, example.cores), name
        if name.startswith("vllm"):  # It sizes its cache by what the card seems to have.
            inside = in_cluster.enter(rig, document, CUDA_VISIBLE_DEVICES="1")
            assert inside("total()") == example.mib
            inside.job.process.kill()
        assert len(ignored(rig, name)) == bool(example.told), name
        return document

    def is_empty() -> bool:
        offered = {name.partition("::")[0] for name in kubelet.healthy()}
        is_free = not any(gpu["booked"]["tenants"] for gpu in gpus(rig))
        return is_free and offered == set(uuids) and len(kubelet.healthy()) > 2 * len(EXAMPLES)

    for title, examples in EXAMPLES.items():
        eventually(is_empty, 20)
        name = title.replace("_", "-")
        for document in [run(f"{name}-{n}", each) for n, each in enumerate(examples)]:
            api.put("pods", document, "DELETED")


def reservation(group: str) -> dict:
    asking = container("resource-reservation", limits={"nvidia.com/gpu": 1})
    document = pod(f"gpu-reservation-n1-{group}", asking, labels={"runai-gpu-group": group})
    document["metadata"]["namespace"] = "kai-resource-reservation"
    return document


def fraction(name: str, labels: dict, **annotations) -> dict:
    annotations = {key.replace("_", "-"): text for key, text in annotations.items()}
    annotations |= {"pod-group-name": "pg", "runai/shared-gpu-configmap": "c"}
    labels = labels | {"kai.scheduler/queue": "default-queue"}
    return pod(name, container(), annotations=annotations, labels=labels)


def test_kais_fractions_share_their_reservations_card_and_book_it_once(rig, api, kubelet):
    settings = 'mode = "plugin"\n[default]\nmemory = "2Gi"'
    in_cluster.start(rig, settings)
    eventually(kubelet.healthy, 20)
    for group in ("g0", "g1"):
        api.put("pods", document := reservation(group))
        kubelet.admit(document)
    half = fraction("half", {"runai-gpu-group": "g1"}, gpu_fraction="0.5")
    both = {"runai-gpu-group/g0": "g0", "runai-gpu-group/g1": "g1"}
    wide = fraction("wide", both, gpu_memory="3000", gpu_fraction_num_devices="2")
    stray = fraction("stray", {"runai-gpu-group": "none"}, gpu_fraction="0.9")
    for document in (half, wide, stray):
        api.put("pods", document)

    def books_each_card_once() -> None:
        for gpu in gpus(rig):
            assert (gpu["booked"]["cores"], gpu["booked"]["memory_bytes"]) == (100, WHOLE << 20)

    eventually(lambda: "no reservation pod" in "".join(ignored(rig, "stray")))
    books_each_card_once()
    assert in_cluster.enter(rig, wide)("total()") == 3000
    assert not rig.events("overbooked")
    bare = in_cluster.enter(rig, half, shim=False, CUDA_VISIBLE_DEVICES="1")
    bare("take(19000)")  # As KAI starts it, with no shim.
    eventually(lambda: "half/main" in rig.client.text("/v1/tenants"))
    assert rig.tenant("half/main")["limits"]["memory"] == "50%"
    books_each_card_once()
    assert not rig.events("memory_kill") and not ignored(rig, "half") + ignored(rig, "wide")
    bare.job.say("take(3000)")
    eventually(lambda: rig.events("memory_warning"))
    assert not rig.events("memory_kill") and not rig.events("overbooked")

    # Neither an edit nor a restart repeats an Event, and a new annotation gets its own.
    eventually(lambda: "no reservation pod" in rig.paths.stored_pods.read_text())
    eventually(lambda: api.said("GPULimitIgnored"))
    rig.stop_agent(signal.SIGKILL)
    in_cluster.start(rig, settings)
    stray["metadata"]["annotations"]["hami.io/later"] = "1"
    api.put("pods", stray)
    in_cluster.wait_for_event(api, "GPULimitIgnored", "hami.io/later")
    assert len(api.said("GPULimitIgnored")) == 2
    books_each_card_once()


def test_beside_nvidias_plugin_a_fraction_has_the_card_that_its_reservation_names(rig, api):
    in_cluster.start(rig, 'mode = "follow"')
    api.put("pods", document := reservation("g"))
    document["metadata"]["annotations"] = {"run.ai/reserve_for_gpu_index": gpus(rig)[1]["uuid"]}
    api.put("pods", document)
    api.put("pods", fraction("quarter", {"runai-gpu-group": "g"}, gpu_fraction="0.25"))
    eventually(lambda: [gpu["booked"]["memory_bytes"] for gpu in gpus(rig)] == [0, WHOLE << 18])
    assert not ignored(rig, "quarter")
