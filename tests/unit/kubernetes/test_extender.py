"""The extender's decisions, and its answers to the scheduler and the API server."""

import asyncio
import base64
import json
import random
from dataclasses import replace

import pytest
from aiohttp.test_utils import TestClient, TestServer

from gpuwarden.discovery.dialects import DialectSettings
from gpuwarden.kubernetes.extender.answers import LARGEST_BODY, Answers
from gpuwarden.kubernetes.extender.followers import Nodes, Pods
from gpuwarden.kubernetes.extender.ledger import BUSY, PROMISE_SECONDS, Ledger
from gpuwarden.kubernetes.extender.report import ANNOTATION, LONGEST, Report
from gpuwarden.kubernetes.placement import Offer
from gpuwarden.kubernetes.pods import read_pod
from gpuwarden.kubernetes.trials import Trial
from gpuwarden.model.booking import Booking, Room
from gpuwarden.model.entitlement import Policy
from gpuwarden.model.gpu_settings import EffectiveGpuSettings
from gpuwarden.model.limits import Limits
from gpuwarden.model.units import parse_size
from gpuwarden.text import MIB
from kubernetes import documents

EMPTY = Room(EffectiveGpuSettings({}), 100 * MIB, Booking())


def cards(*booked: int, **room) -> list[Offer]:
    return [
        Offer(n, f"GPU-{n}", replace(EMPTY, booked=Booking(1, 1, mib * MIB), **room))
        for n, mib in enumerate(booked)
    ]


def report(offers, *counted, default=None) -> Report:
    pods = (pod.model_copy(update={"is_admitted": True}) for pod in counted)
    return Report.of(offers, pods, "binpack", default or Limits(), DialectSettings())


def document(name: str, mib: int) -> dict:
    return documents.pod(name, documents.hami(1, mib))


def pod(name: str, mib: int):
    return read_pod(document(name, mib))


def ledger_of(offers, clock=lambda: 0.0) -> Ledger:
    ledger = Ledger(clock)
    ledger.reported("node", report(offers))
    return ledger


def test_a_report_reads_back_as_it_was():
    settings = EffectiveGpuSettings({"policy": "api"}, Policy.ELASTIC, max_tenants=3)
    default = Limits(cores=20, memory=parse_size("50%"))
    text = report(cards(10, 20, settings=settings, unbooked_bytes=MIB), default=default).text()
    read = Report.read(text)
    assert text == read.text()
    assert (read.default, read.offers[1].room.booked.memory) == (default, 20 * MIB)
    assert read.offers[0].room.settings.policy is Policy.ELASTIC


def test_a_pod_that_fits_only_the_totals_is_told_what_the_cards_lack():
    ledger = ledger_of(cards(70, 70))
    (why,) = ledger.lacks(pod("a", 50), ["node", "unreported"]).values()
    assert "50 MiB of memory are asked, and 30 MiB" in why and "create the pod" not in why
    ledger.reported("node", report(cards(70, 0)))
    assert not ledger.lacks(pod("a", 50), ["node"])


def test_room_is_promised_once_and_counted_once():
    ledger, first = ledger_of(cards(0)), pod("first", 40)
    assert ledger.promise(first, "node") is None
    assert "60 MiB of 100 MiB are free" in ledger.promise(pod("second", 61), "node")
    ledger.bound(first, "node")
    ledger.reported("node", report(cards(40), first))
    assert ledger.promise(pod("third", 60), "node") is None


def test_a_promise_lapses_unless_the_pod_is_bound():
    now = [0.0]
    ledger = ledger_of(cards(0), lambda: now[0])
    for name in ("lost", "bound"):
        assert ledger.promise(pod(name, 50), "node") is None
    ledger.bound(pod("bound", 50), "node")
    now[0] += PROMISE_SECONDS + 1
    assert not ledger.lacks(pod("a", 50), ["node"]) and ledger.lacks(pod("a", 51), ["node"])


def test_pods_that_fit_in_only_one_order_do_not_go_together():
    ledger = ledger_of([])
    ledger.reported("node", report(cards(40, 70)).model_copy(update={"placement": "spread"}))
    assert ledger.promise(pod("large", 60), "node") is None
    assert ledger.promise(pod("small", 30), "node") == BUSY


@pytest.mark.parametrize("seed", range(10))
def test_the_agent_admits_all_that_was_promised_in_any_order(seed):
    chance, offers = random.Random(seed), cards(0, 0, 0, 0)
    ledger, arriving, admitted = ledger_of(offers), [], []
    for number in range(40):
        new = pod(f"pod-{number}", chance.randint(5, 70))
        if ledger.promise(new, "node") is None:
            arriving.append(new)
        if arriving and chance.random() < 0.4:
            admitted.append(arriving.pop(chance.randrange(len(arriving))))
            offers = report(offers).trial().beside(admitted[-1]).offers
            if chance.random() < 0.7:
                ledger.reported("node", report(offers, *admitted))
    assert len(admitted) >= len(offers)


WISHES = [
    {},
    {"nvidia.com/use-gputype": "A100"},
    {"nvidia.com/nouse-gpuuuid": "GPU-0,GPU-3"},
    {"nvidia.com/numa-bind": "true"},
    {"hami.io/gpu-scheduler-policy": "spread"},
    {"hami.io/gpu-scheduler-policy": "mutex"},
    {"gpuwarden.io/swap": "true", "gpuwarden.io/memory_request": "2Gi"},
]


@pytest.mark.parametrize("seed", range(6))
def test_it_decides_from_the_annotation_as_the_agent_does(seed):
    chance, ledger = random.Random(seed), Ledger(lambda: 0.0)
    room = replace(EMPTY, card_bytes=40000 * MIB, swap_space=20000 * MIB)
    offers = [
        Offer(n, f"GPU-{n}", room, model=("A100", "T4")[n % 2], numa=n // 2) for n in range(4)
    ]
    default = Limits(swap=True) if seed % 2 else Limits()
    agent, admitted, refused = Trial(offers, "binpack", default, DialectSettings()), [], 0
    for number in range(30):
        if number % 3 == 0:  # In between, it has only its own sums to go by.
            text = report(agent.offers, *admitted, default=default).text()
            ledger.reported("node", Report.read(text))
        container = documents.hami(1, chance.randint(5000, 25000))
        container["resources"]["limits"]["nvidia.com/gpu"] = str(chance.choice((1, 1, 2)))
        new = read_pod(documents.pod(f"pod-{number}", container, annotations=chance.choice(WISHES)))
        why = agent.refusal(new)
        assert ledger.lacks(new, ["node"]).get("node") == why
        refused += bool(why)
        if not why:
            agent = agent.beside(new)
            admitted.append(new)
            ledger.bound(new, "node")
    assert admitted and refused


@pytest.mark.parametrize("text", ["{", '{"version":2,"offers":[],"pods":[]}', " " * (LONGEST + 1)])
def test_a_node_with_a_bad_report_takes_any_pod(text, caplog):
    ledger = ledger_of(cards(100))
    Nodes(ledger).put({"metadata": {"name": "node", "annotations": {ANNOTATION: text}}})
    assert not ledger.lacks(pod("a", 50), ["node"]) and ANNOTATION in caplog.text


def test_its_answers():
    ledger, is_current = ledger_of(cards(30)), [True]
    pods = Pods(ledger, ("ml", "ours"))
    application = Answers(ledger, pods, "ours", lambda: is_current[0]).application()
    one, other, scheduler = document("one", 50), document("other", 50), documents.pod("scheduler")
    one["spec"]["schedulerName"] = "default-scheduler"
    scheduler["spec"]["serviceAccountName"] = "ours"
    scheduler["status"]["conditions"] = [{"type": "Ready", "status": "True"}]

    async def ask() -> None:
        async with TestClient(TestServer(application)) as client:

            async def review(path: str, subject: dict) -> dict:
                answer = await client.post(path, json={"request": {"uid": "1", "object": subject}})
                return (await answer.json())["response"]

            assert "patch" not in await review("/pod", one)
            pods.replace([one, other, scheduler])
            (patch,) = json.loads(base64.b64decode((await review("/pod", one))["patch"]))
            assert patch["value"] == "ours"
            assert "patch" not in await review("/pod", other)

            bindings = (
                {"metadata": p["metadata"], "target": {"name": "node"}} for p in (one, other)
            )
            assert [(await review("/bind", each))["allowed"] for each in bindings] == [True, False]
            arguments = {"Pod": other, "NodeNames": ["node", "unreported"]}
            result = await (await client.post("/filter", json=arguments)).json()
            assert (result["NodeNames"], list(result["FailedNodes"])) == (["unreported"], ["node"])

            for body, status in {"[]": 400, "{": 400, " " * (LARGEST_BODY + 1): 413}.items():
                assert (await client.post("/filter", data=body)).status == status
            is_current[0] = False
            assert (await client.post("/filter", json=arguments)).status == 503

    asyncio.run(ask())
