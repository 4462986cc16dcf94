"""Slices, parameters, and the division of a claim."""

import asyncio
import copy
from unittest.mock import AsyncMock, Mock

import pytest

from gpuwarden.config.sections import KubernetesSettings
from gpuwarden.discovery.dialects import DialectSettings
from gpuwarden.discovery.registry import ANY_CARD
from gpuwarden.kubernetes.client import ApiError
from gpuwarden.kubernetes.dra import cdi, lingering
from gpuwarden.kubernetes.dra.claims import read_claim, read_uses
from gpuwarden.kubernetes.dra.limiting import places_of
from gpuwarden.kubernetes.dra.parameters import parameters_for
from gpuwarden.kubernetes.dra.parts import divide
from gpuwarden.kubernetes.dra.publisher import Publisher
from gpuwarden.kubernetes.dra.slices import Device, build_slices, left_for_claims
from gpuwarden.kubernetes.dra.store import ClaimStore
from gpuwarden.kubernetes.node_object import NodeObject
from gpuwarden.kubernetes.requests import RefusalError
from gpuwarden.model.booking import Booking, Room
from gpuwarden.model.limits import Limits
from gpuwarden.node.shared_card import SharedCard
from kubernetes.dra import claim, config, pod_using, pod_with

GIB = 1 << 30
CARD = Device(0, "GPU-A", "H100", 80 * GIB, 100, 80 * GIB)
PLACES = [
    SharedCard(0, "GPU-A", memory_total=80 * GIB),
    SharedCard(1, "GPU-B", memory_total=5 * GIB, instance="MIG-C"),
]
STRICT = DialectSettings(allow_high_priority=False)


def read(document):
    return read_claim(document, "n1", PLACES, STRICT)


def test_cards_are_in_the_order_of_their_indexes_however_they_were_met():
    node = Mock()
    node.services.sharing.cards = {f"GPU-{n}": SharedCard(n, f"GPU-{n}") for n in (1, 0)}
    assert [place.index for place in places_of(node)] == [0, 1]


def test_a_container_is_not_confined_while_one_of_its_claims_is_unknown(tmp_path):
    store = ClaimStore(tmp_path / "claims.json", None)
    store.set_uses("pod", read_uses(pod_with("pod", main=["one", "other"])))
    store.put(read(claim("one", "gpu-a")))
    assert not store.is_known(("pod", "main"))
    store.put(read(claim("other", "mig-c")))
    assert store.is_known(("pod", "main"))


@pytest.mark.parametrize(("label", "looks"), [("true", 1), ("paused-for-driver-upgrade", 3)])
def test_the_agent_lingers_only_while_the_node_is_cleared_and_has_claims(
    tmp_path, monkeypatch, label, looks
):
    cdi.write_specs(tmp_path, {"a": {}})

    def nodes(*_, **__):
        if api.call.call_count == 2:
            raise ApiError("it is away")
        if api.call.call_count == 3:
            cdi.write_specs(tmp_path, {})
        return {"items": [{"metadata": {"labels": {lingering.LABELS[1]: label}}}]}

    api = Mock(call=AsyncMock(side_effect=nodes), close=AsyncMock())
    monkeypatch.setattr(lingering.Api, "open", AsyncMock(return_value=api))
    monkeypatch.setattr(lingering, "INTERVAL", 0)
    asyncio.run(lingering.linger(KubernetesSettings(node="n1", cdi_folder=tmp_path)))
    assert api.call.call_count == looks


def test_what_others_have_booked_is_not_offered_and_what_claims_have_is():
    claimed = Booking(1, 30, 20 * GIB)
    room = Room(ANY_CARD, 80 * GIB, Booking(2, 55, 30 * GIB), unbooked_bytes=GIB - 1)
    assert left_for_claims(room, claimed) == (75, 69 * GIB, None)


def test_a_large_node_has_several_slices_and_a_full_card_is_in_none():
    devices = [Device(n, f"MIG-{n}", "H100", GIB, 100, GIB, parent="GPU-A") for n in range(130)]
    slices = build_slices("n1", [*devices, Device(9, "GPU-F", "H100", GIB, 0, GIB)], Limits())
    assert [len(each["spec"]["devices"]) for each in slices] == [128, 128, 4]
    assert {each["spec"]["pool"]["resourceSliceCount"] for each in slices} == {3}
    types = [each["attributes"]["type"]["string"] for each in slices[2]["spec"]["devices"]]
    assert types == ["placeholder", "placeholder", "mig", "mig"]


def test_what_a_claim_leaves_out_is_the_operators_default():
    (only,) = build_slices("n1", [CARD], Limits(cores=15, memory="25%"))
    capacity = only["spec"]["devices"][-1]["capacity"]
    assert [each["requestPolicy"]["default"] for each in capacity.values()] == ["15", "20Gi"]


@pytest.mark.parametrize(
    ("configs", "words"),
    [
        ([config(priority="high")], "allow_high_priority"),
        ([config(policy=False)], "allow_opt_out"),
        ([config(cores=90)], "capacity.requests"),
        ([config(wieght=2)], "'wieght': it is unknown"),
        ([config(kind="Other")], "write GpuParameters"),
        *(([config(**{k: v})], f"'{k}'") for k in ("weight", "swap", "policy") for v in ([], None)),
        ([config("FromClass", weight=5), config(weight=6)], "no more than weight 5"),
        ([config("FromClass", swap=True), config(swap=False)], "no more than swap"),
    ],
)
def test_bad_parameters_are_refused_with_their_cause(configs, words):
    with pytest.raises(RefusalError, match=words):
        parameters_for("gpu", configs, STRICT)


def test_a_class_is_the_operators_and_other_requests_keep_their_own():
    configs = [
        config("FromClass", priority="high", weight=5),
        config(weight=2, swap=True) | {"requests": ["gpu"]},
        config(weight=1) | {"requests": ["other"]},
    ]
    assert parameters_for("gpu/big", configs, STRICT) == Limits(
        priority="high", weight=2, swap=True
    )


def test_an_allocation_with_no_consumed_capacity_is_the_whole_device():
    document = claim("c", "mig-c")
    del document["status"]["allocation"]["devices"]["results"][0]["consumedCapacity"]
    (share,) = read(document).shares
    assert (share.card, share.key, share.cores, share.memory) == ("GPU-B", "MIG-C", 100, 5 * GIB)


def test_a_claim_is_divided_between_those_that_can_run_at_once():
    claims = [read(claim("c", "gpu-a", 60, "12Gi", weight=9))]
    pods = {"a": pod_using("a", "c", ("x", "y"), init=("first",)), "b": pod_using("b", "c")}
    pods["c"] = pod_using("c", "another")
    parts = divide(claims, {uid: read_uses(each) for uid, each in pods.items()})
    assert [own["GPU-A"].limits for own in parts.values()] == [
        Limits(cores=20, memory="4096Mi", weight=3)
    ] * 4


def test_a_newcomer_gets_only_the_memory_that_the_first_has_left():
    uses = {uid: read_uses(pod_using(uid, "c")) for uid in "ab"}
    claims = [read(claim("c", "gpu-a", 60, "12Gi"))]
    parts = divide(claims, uses, lambda user, _: 10 * GIB * (user[0] == "a"))
    assert [own["GPU-A"].memory // GIB for own in parts.values()] == [6, 2]


def test_a_spec_carries_device_files_and_the_drivers_own_cdi_names():
    device = {"container_path": "/dev/nvidia0", "host_path": "/x/nvidia0", "permissions": "rw"}
    answer = {"devices": [device], "cdi_devices": [{"name": "nvidia.com/gpu=GPU-A"}]}
    spec, ids = cdi.build_spec("1a", {"gpu": answer})
    assert ids == {"gpu": ("nvidia.com/gpu=GPU-A", "gpuwarden.io/claim=1a-gpu")}
    (node,) = spec["devices"][0]["containerEdits"]["deviceNodes"]
    assert (node["hostPath"], node["path"]) == ("/x/nvidia0", "/dev/nvidia0")


def test_a_server_without_the_gate_is_reported_and_written_to_once():
    node, gate = NodeObject(), Mock()
    node.put({"metadata": {"uid": "1"}})

    def store(_method, _path, body):
        del body["spec"]["devices"][0]["allowMultipleAllocations"]
        publisher.put(body)
        return body

    api = Mock(call=AsyncMock(side_effect=lambda m, p, body: store(m, p, copy.deepcopy(body))))
    publisher = Publisher(api, "n1", node, Mock(), gate)
    assert [asyncio.run(publisher.publish([CARD], Limits())) for _ in range(2)] == [True, False]
    assert "DRAConsumableCapacity" in gate.failed.call_args[0][0]
