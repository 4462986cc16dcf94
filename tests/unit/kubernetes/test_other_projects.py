"""The annotations of HAMi, Volcano and KAI: what each does, or what its owner is told."""

import pytest

from gpuwarden.discovery.dialects import DialectSettings
from gpuwarden.gpu.numa import numa_node
from gpuwarden.kubernetes.assignments import HAMI
from gpuwarden.kubernetes.placement import Offer, place
from gpuwarden.kubernetes.pods import Pod, read_pod
from gpuwarden.kubernetes.requests import RefusalError, request_of
from gpuwarden.kubernetes.unhonoured import NODE_POLICY, unhonoured
from gpuwarden.kubernetes.wishes import LONGEST_LIST, NO_TYPE, NUMA_BIND, POLICY, USE_TYPE
from gpuwarden.model.booking import Booking, Room
from gpuwarden.model.gpu_settings import EffectiveGpuSettings
from gpuwarden.model.limits import Limits
from gpuwarden.text import MIB
from kubernetes.documents import container, hami, pod

# Each card's UUID, model, NUMA node and booked cores.
CARDS = (
    ("a", "NVIDIA A100-SXM4-40GB", 0, 50),
    ("b", "Tesla V100", 1, 40),
    ("c", "NVIDIA GeForce RTX 2080 Ti", 1, 20),
    ("d", "NVIDIA A100-SXM4-40GB", 0, 0),
)
PER_CONTAINER = "nvidia.com/container.main.gpu-memory."


def chosen(annotations, cards=1) -> str:
    read = read_pod(pod("p", hami(10, 1000, cards), annotations=annotations))
    offers = []
    for index, (uuid, model, numa, cores) in enumerate(CARDS):
        room = Room(EffectiveGpuSettings({}), 40960 * MIB, Booking(int(cores > 0), cores))
        offers.append(Offer(index, uuid, room, model=model, numa=numa))
    request = request_of(read, read.containers[0], DialectSettings(), Limits())
    return "".join(place([request], offers, "binpack", Limits())["main"].cards)


def told(document, *, follows=False, scheduler="default-scheduler") -> list[str]:
    document["spec"]["schedulerName"] = scheduler
    return list(unhonoured(read_pod(document), document, follows=follows))


@pytest.mark.parametrize(
    ("annotations", "cards"),
    [
        ({}, "ab"),
        ({USE_TYPE: "v100, 2080"}, "bc"),
        ({USE_TYPE: "NVIDIA-NVIDIA A100"}, "ad"),
        ({USE_TYPE: " ", NO_TYPE: ","}, "a"),
        ({NO_TYPE: "A100,V100"}, "c"),
        ({USE_TYPE: "A100", "nvidia.com/nouse-gpuuuid": "a"}, "d"),
        ({"nvidia.com/use-gpuuuid": "ab, c"}, "c"),
        ({"volcano.sh/vgpu-use-gpuuuid": "c,d", "volcano.sh/vgpu-nouse-gpuuuid": "c"}, "d"),
        ({POLICY: "spread"}, "cd"),
        ({POLICY: "mutex"}, "d"),
        ({POLICY: "numa,spread"}, "c"),
        ({POLICY: "spread,numa"}, "d"),
        ({NUMA_BIND: "true"}, "ad"),
        ({NUMA_BIND: "true", "nvidia.com/nouse-gpuuuid": "d"}, "bc"),
        ({NUMA_BIND: "false"}, "ab"),
    ],
)
def test_a_pod_gets_the_cards_that_it_wishes_for(annotations, cards):
    assert chosen(annotations, len(cards)) == cards
    assert not told(pod("p", hami(), annotations=annotations))


@pytest.mark.parametrize(
    ("annotations", "cards", "why"),
    [
        ({USE_TYPE: "V100"}, 2, "allow 1 of this node's.*use-gputype rules out its type, NVIDIA A"),
        ({NUMA_BIND: "1"}, 3, "no NUMA node has 3 GPUs"),
        ({POLICY: "mutex"}, 2, "a card with no tenant"),
        ({NO_TYPE: "x" * LONGEST_LIST + ",A100"}, 1, "nouse-gputype is longer than"),
    ],
)
def test_a_wish_that_cannot_be_met_is_named(annotations, cards, why):
    with pytest.raises(RefusalError, match=why):
        chosen(annotations, cards)


def test_a_cards_numa_node_is_the_kernels(tmp_path):
    for address, node in (("0000:3b:00.0", "1\n"), ("0001:af:00.0", "-1\n")):
        (tmp_path / address).mkdir()
        (tmp_path / address / "numa_node").write_text(node)
    found = [numa_node(*at, 0, tmp_path) for at in ((0, 0x3B), (1, 0xAF), (0, 1))]
    assert found == [1, None, None]


@pytest.mark.parametrize(
    ("annotations", "memory"),
    [
        ({"gpu-fraction": "0.5"}, ["50%", "100%"]),
        ({"gpu-fraction": ".333333333"}, ["33.3333%", "100%"]),
        ({"gpu-memory": "2000", "gpu-fraction-container-name": "other"}, ["100%", "2000Mi"]),
        ({"gpu-fraction": "0.5", "gpuwarden.io/memory.main": "1Gi"}, ["1Gi", "100%"]),
        ({"gpu-fraction": "0.5", PER_CONTAINER + "request": "8Gi"}, ["8Gi", "100%"]),
        ({PER_CONTAINER + "request": "8Gi", PER_CONTAINER + "limit": "16Gi"}, ["16Gi", "100%"]),
    ],
)
def test_kais_fractions_are_memory_limits(annotations, memory):
    document = pod("p", hami(), hami(name="other"), annotations=annotations)
    assert not told(document, scheduler="kai-scheduler")
    read = Pod.model_validate_json(read_pod(document).model_dump_json())
    requests = (request_of(read, each, DialectSettings(), Limits()) for each in read.containers)
    assert [str(request.limits.memory) for request in requests] == memory


@pytest.mark.parametrize(
    ("key", "value", "why"),
    [
        ("hami.io/new-in-a-later-release", "1", "does not read it"),
        ("hami.io/device-scoring-weights", "slot=1", "does not read it"),
        ("volcano.sh/vgpu-podgroup-policy", "spread", "does not read it"),
        ("scheduling.volcano.sh/queue-name", "a", "does not read it"),
        ("kai.scheduler/topology", "a", "does not read it"),
        ("nvidia.com/use-gputypes", "A100", "does not read it"),
        ("nvidia.com/container.main.gpu-compute.mode", "sm-sharing", "does not read it"),
        ("nvidia.com/container.absent.gpu-memory.limit", "1Gi", "does not read it"),
        ("nvidia.com/vgpu-mode", "mig", "hami-core"),
        (POLICY, "binpack,topology-aware", "'topology-aware' is none of"),
        (NUMA_BIND, "yes", "true or false"),
        (NODE_POLICY, "spread", "schedulerName: gpu-spread"),
        ("gpu-fraction", "1.5", "below 1"),
        ("gpu-fraction", "0.00000001", "over 0%"),
        ("gpu-memory", "16", "only with schedulerName: kai-scheduler"),
        ("gpu-fraction-num-devices", "2", "needs gpu-fraction"),
        (PER_CONTAINER + "limit", "lots", "such as 8Gi"),
    ],
)
def test_what_is_not_honoured_is_named(key, value, why):
    [remark] = told(pod("p", hami(), annotations={key: value}))
    assert remark.startswith(f"the annotation {key} is not honoured: ") and why in remark


def test_so_are_resources_labels_and_wishes_that_reach_no_plugin():
    limits = {"nvidia.com/mig-3g.20gb": 1, "nvidia.com/hostdev": 1, "volcano.sh/gpu-number": 1}
    labels = {"kai.scheduler/queue": "a", USE_TYPE: "A100"}
    annotations = {NO_TYPE: "T4", "gpu-fraction": "0.5"}
    remarks = told(pod("p", container(limits=limits), labels=labels, annotations=annotations))
    named = {remark.split()[2] for remark in remarks}
    assert named == {*limits, *labels, *annotations} - {"nvidia.com/hostdev"}


def test_what_their_controllers_write_or_see_to_makes_no_noise():
    written = """hami.io/bind-phase hami.io/bind-time hami.io/vgpu-node hami.io/vgpu-time
        hami.io/vgpu-devices-to-allocate volcano.sh/devices-to-allocate volcano.sh/predicate-time
        scheduling.k8s.io/group-name volcano.sh/job-name volcano.sh/task-spec volcano.sh/queue-name
        pod-group-name kai.scheduler/subgroup-name runai/shared-gpu-configmap
        nvidia.com/container.main.gpus.devices nvidia.com/last-applied-hash
        nvidia.com/gpu-driver-upgrade-drain.skip"""
    annotations = dict.fromkeys(written.split(), "1") | {"nvidia.com/vgpu-mode": "hami-core"}
    annotations[NODE_POLICY] = "spread"
    assert not told(pod("p", hami(), annotations=annotations), scheduler="gpu-spread")

    theirs = {USE_TYPE: "A100", POLICY: "topology-aware", "nvidia.com/vgpu-mode": "mig"}
    assert len(told(pod("p", hami(), annotations=theirs), follows=True)) == 3
    assert not told(pod("p", hami(), annotations=theirs | {HAMI: ";"}), follows=True)
