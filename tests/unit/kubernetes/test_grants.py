"""What pods ask for, where they are put, and how far an edit may take them."""

import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuwarden.discovery.dialects import DialectSettings
from gpuwarden.discovery.layouts import places
from gpuwarden.discovery.registry import ANY_CARD
from gpuwarden.kubernetes.announcer import BURST, Announcer
from gpuwarden.kubernetes.assignments import HAMI, VOLCANO, assigned
from gpuwarden.kubernetes.bounds import bounded
from gpuwarden.kubernetes.host_driver import find_device_files
from gpuwarden.kubernetes.placement import Offer, place
from gpuwarden.kubernetes.pods import MIRROR_OF, read_pod
from gpuwarden.kubernetes.requests import RefusalError, request_of
from gpuwarden.model.booking import Booking, Room
from gpuwarden.model.entitlement import Policy, Priority
from gpuwarden.model.event import Event
from gpuwarden.model.gpu_settings import EffectiveGpuSettings
from gpuwarden.model.limits import Limits
from gpuwarden.model.precedence import resolve
from gpuwarden.text import MIB
from kubernetes.documents import container, hami, pod

CARD = 40960 * MIB
XGPU = {"volcano.sh/gpu-mem.128Mi": 64, "volcano.sh/gpu-core.percentage": 60}
VGPU = {"volcano.sh/vgpu-number": 2, "volcano.sh/vgpu-memory-percentage": 25}


def requests(document, **default):
    read = read_pod(document)
    return [request_of(read, c, DialectSettings(), Limits(**default)) for c in read.containers]


def chosen(document, *booked, placement="binpack"):
    settings = EffectiveGpuSettings({})
    offers = [
        Offer(n, str(n), Room(settings, CARD, Booking(int(bool(cores or mib)), cores, mib * MIB)))
        for n, (cores, mib) in enumerate(booked)
    ]
    grants = place(requests(document), offers, placement, Limits())
    return ["".join(grant.cards) for grant in grants.values()]


@pytest.mark.parametrize(
    ("document", "cards", "cores", "memory"),
    [
        (pod("p", hami(30, "20k")), 1, 30, "20000Mi"),
        (pod("p", hami(0, "1Ki")), 1, None, "1Gi"),
        (pod("p", hami(30)), 1, 30, "100%"),
        (pod("p", hami()), 1, 100, "100%"),
        (pod("p", container(limits=VGPU)), 2, None, "25%"),
        (pod("p", container(limits=XGPU), labels={"volcano.sh/gpu-num": "2"}), 2, 30, "4Gi"),
        (pod("p", hami(), annotations={"nvidia.com/gpu": "0.5"}), 1, None, "50% in steps of 128Mi"),
        (pod("p", hami(30, 1024), annotations={"gpuwarden.io/cores": "90"}), 1, 30, "1Gi"),
        (pod("p", hami(30, 1024), annotations={"gpuwarden.io/cores": "x"}), 1, 30, "1Gi"),
        (pod("p", hami(30), annotations={"gpuwarden.io/memory.main": "2g"}), 1, 30, "2Gi"),
        (pod("p", hami(None, 1024, env={"CUDA_DEVICE_SM_LIMIT": "15"})), 1, 15, "1Gi"),
    ],
)
def test_every_dialect_makes_a_request(document, cards, cores, memory):
    [request] = requests(document)
    assert (request.cards, request.limits) == (cards, Limits(cores=cores, memory=memory))


def test_the_operators_default_stands_in_for_the_whole_card():
    assert requests(pod("p", hami()), memory="25%")[0].limits.given() == {}


@pytest.mark.parametrize(
    "document",
    [
        pod("p", hami(150, 1000)),
        pod("p", hami(30), annotations={"gpuwarden.io/memory": "8"}),
        pod("p", container(limits=XGPU), labels={"volcano.sh/gpu-num": "0"}),
    ],
)
def test_what_cannot_be_read_is_refused_and_not_taken_for_no_limit(document):
    with pytest.raises(RefusalError, match="container main: "):
        requests(document)


def test_binpack_and_spread_differ_and_neither_overfills():
    small, booked = pod("p", hami(30, 1000)), [(80, 100), (40, 100), (0, 0)]
    assert chosen(small, *booked) == ["1"]
    assert chosen(small, *booked, placement="spread") == ["2"]
    assert chosen(pod("p", hami(30, 1000, cards=2)), *booked) == ["12"]
    assert chosen(pod("p", hami(100, 1000)), (0, 100), (0, 0)) == ["1"]
    assert chosen(pod("p", hami(0, 1000)), (100, 100), (0, 0)) == ["1"]
    assert chosen(pod("p", hami(0, 1000), hami(100, 2000, name="b")), (0, 0), (0, 0)) == ["1", "0"]
    with pytest.raises(RefusalError, match=r"GPU 0: 30 cores are asked.*GPU 1: 1000 MiB of memory"):
        chosen(small, (80, 100), (0, 40000))


def test_an_init_container_uses_its_pods_room_and_a_sidecar_its_own():
    first = hami(60, 1000, name="first")
    assert chosen(pod("p", hami(60, 1000), init=[first]), (0, 0), (0, 0), placement="spread") == [
        "0",
        "0",
    ]
    sidecar = first | {"restartPolicy": "Always"}
    assert chosen(pod("p", hami(60, 1000), init=[sidecar]), (0, 0), (0, 0)) == ["0", "1"]


@pytest.mark.parametrize(
    ("key", "text"),
    [
        (HAMI, ";;GPU-a,NVIDIA,9000,20:GPU-b,NVIDIA,500,0:;"),
        (HAMI, ";GPU-a,NVIDIA,9000,20:GPU-b,NVIDIA,500,0:;"),
        (VOLCANO, "GPU-a,NVIDIA,9000,20:GPU-b,NVIDIA,500,0:"),
    ],
)
def test_an_assignment_finds_its_container_and_never_beats_its_resources(key, text):
    read = read_pod(pod("p", container("idle"), hami(30, 1024), init=[container("first")]))
    [(name, grant)] = assigned(read, {key: text}, DialectSettings(), {}).items()
    expected = {"GPU-a": Limits(cores=20, memory="1Gi"), "GPU-b": Limits(cores=30, memory="500Mi")}
    assert (name, grant.cards) == ("main", expected)
    with pytest.raises(ValueError, match="is not UUID"):
        assigned(read, {key: text.replace("9000", "-1")}, DialectSettings(), {})


def test_hamis_memory_factor_scales_the_resource_and_not_the_assignment():
    read, text = read_pod(pod("p", hami(30, 2000))), "GPU-a,NVIDIA,8000,30:;"
    grants = assigned(read, {HAMI: text}, DialectSettings(hami_memory_factor=4), {})
    assert grants["main"].cards == {"GPU-a": Limits(cores=30, memory="8000Mi")}


def test_device_files_are_named_as_the_host_has_them(tmp_path):
    for path in ("dev/both", "run/nvidia/driver/dev/both", "run/nvidia/driver/dev/operator"):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).symlink_to("/dev/null")
    assert find_device_files(["both", "operator", "null"], tmp_path) == {
        "/dev/both": "/dev/both",
        "/dev/operator": "/run/nvidia/driver/dev/operator",
    }


@st.composite
def some_limits(draw):
    def maybe(*values):
        return draw(st.sampled_from([None, *values]))

    cores = maybe(10, 50, 90, 100)
    return Limits(
        cores=cores,
        ceiling=maybe(*(n for n in (20, 60, 100) if cores in (None, 100) or n >= cores)),
        memory=maybe("1Gi", "50%", "100%"),
        weight=maybe(1, 5),
        priority=maybe(*Priority),
        policy=maybe(*Policy),
    )


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(some_limits(), some_limits(), some_limits())
def test_no_edit_lifts_a_pod_above_its_grant(wanted, granted, default):
    limits, _ = bounded(wanted, granted, default, (), CARD)

    def standing(own):
        each = resolve([("default", default), ("container", own)], ANY_CARD)
        return (
            each.cores or 100,
            0 if (granted.cores == 100) else each.share or 0,
            each.ceiling or 100,
            each.memory_cap(CARD) or CARD,
            each.weight or 1,
            (each.priority or Priority.NORMAL).rank,
            [Policy.STRICT, Policy.ELASTIC, Policy.OFF].index(each.policy or Policy.STRICT),
        )

    assert all(a <= b for a, b in zip(standing(limits), standing(granted), strict=True))


def test_an_edit_that_is_allowed_applies_and_an_unbooked_share_is_a_ceiling():
    wanted = Limits(cores=40, weight=9)
    limits, held = bounded(wanted, Limits(), Limits(), (), CARD)
    assert (limits.given(), held) == ({"ceiling": 40}, {"weight": 1})
    assert bounded(wanted, Limits(), Limits(), ("cores", "weight"), CARD) == (wanted, {})


@pytest.mark.parametrize(
    "path",
    [
        "/kubepods/besteffort/pod{uid}/{id}",
        "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{u_d}.slice/crio-{id}.scope",
        "/system.slice/containerd.service/kubepods-pod{u_d}.slice:cri-containerd:{id}",
    ],
)
def test_a_cgroup_names_its_pod(path, tmp_path):
    uid = pod("p")["metadata"]["uid"]
    found = places(path.format(uid=uid, u_d=uid.replace("-", "_"), id="c3" * 32), tmp_path)
    assert next(found).pod_uid == uid


def test_a_mirror_pod_stands_for_a_static_one_and_for_no_other():
    victim = pod("victim")["metadata"]["uid"]
    assert read_pod(pod("p", annotations={MIRROR_OF: "ab" * 16})).uid == "ab" * 16
    assert read_pod(pod("p", annotations={MIRROR_OF: victim})).uid != victim


def test_a_flood_of_one_event_is_cut_short_and_hides_no_other():
    announcer, ref = Announcer(None, "n1", None), read_pod(pod("p")).ref("main")
    for kind in ["memory_refused"] * 100 + ["memory_kill"]:
        announcer.hear(Event(sequence=1, time=time.time(), kind=kind, message="\x1b", pod=ref))
    reasons = [document["reason"] for document in announcer._waiting]
    assert reasons == ["GPUMemoryRefused"] * BURST + ["GPUMemoryKill"]
    assert announcer._waiting[0]["message"] == "container main: \\x1b"
