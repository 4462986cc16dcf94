"""What the scheduler is shown, once a pod has been refused or may preempt."""

import asyncio

import pytest

from gpuwarden.discovery.dialects import DialectSettings
from gpuwarden.kubernetes.headroom import PREEMPTION_PATIENCE, Headroom
from gpuwarden.kubernetes.kai import GROUP
from gpuwarden.kubernetes.placement import Offer
from gpuwarden.kubernetes.pods import read_pod
from gpuwarden.kubernetes.refusals import GRACE, MOST_FAILURES, PERIOD, Refusals, load
from gpuwarden.kubernetes.steady import MEMORY, STEP, Steady
from gpuwarden.kubernetes.trials import Trial
from gpuwarden.kubernetes.waiting import Waiting
from gpuwarden.model.booking import Booking, Room
from gpuwarden.model.gpu_settings import EffectiveGpuSettings
from gpuwarden.model.limits import Limits
from gpuwarden.text import MIB
from kubernetes.documents import hami, pod

GPU, CORES, MEM = "nvidia.com/gpu", "nvidia.com/gpucores", "nvidia.com/gpumem"
CARD = 40000


def replica(name, *containers, priority=0):
    document = pod(name, *containers)
    document["metadata"]["ownerReferences"] = [{"uid": name.partition("-")[0], "controller": True}]
    document["spec"]["priority"] = priority
    document["status"]["conditions"] = [{"reason": "Unschedulable"}]
    return document


class Site:
    def __init__(self, path):
        self.refusals, self.waiting, self.told = Refusals(path, [], 0), Waiting(), []
        self.headroom = Headroom("n1", self.refusals, self.waiting, lambda *a: self.told.append(a))

    def refuse(self, *containers, now=0):
        self.refusals.add(read_pod(replica("set-1", *containers)), now)
        self.waiting.put(replica("set-2", *containers))

    def shown(self, *running, now=0):
        """With those pods on two cards."""
        settings = EffectiveGpuSettings({})
        offers = [Offer(n, str(n), Room(settings, CARD * MIB, Booking())) for n in (0, 1)]
        trial, placed = Trial(offers, "spread", Limits(), DialectSettings()), []
        for each in map(read_pod, running):
            placed.append(each.model_copy(update={"grants": trial.place(each)}))
            trial = trial.beside(each)
        free = {
            GPU: [0 if each.is_full else 64 for each in trial.offers],
            CORES: [int(each.room.free("cores")) for each in trial.offers],
            MEM: [int(each.room.free("memory")) // MIB for each in trial.offers],
        }
        return self.headroom.of(free, trial, placed, now)


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "refusals.json")


BIG = [replica(name, hami(10, 30000)) for name in "ab"]


def test_a_refused_kind_is_kept_out_told_once_and_let_in_as_far_as_it_fits(site):
    assert site.shown(*BIG) == {GPU: 128, CORES: 180, MEM: 20000}
    site.refuse(hami(10, 15000))
    assert site.shown(*BIG) == site.shown(*BIG) == {GPU: 128, CORES: 180, MEM: 10000}
    [(told, why)] = site.told
    assert told.name == "set-2" and "GPU 0: 15000 MiB" in why and "GPU 1: 15000 MiB" in why
    assert "create the pod" not in why
    assert site.shown(BIG[0])[MEM] // 15000 == 2  # The totals alone would let in three.


def test_a_pod_that_spans_cards_gets_in_beside_a_held_one(site):
    site.refuse(hami(10, 15000))
    site.waiting.put(replica("pair", hami(5, 7000), hami(5, 7000, name="other")))
    assert site.shown(*BIG)[MEM] == 14000


def test_where_no_total_tells_two_pods_apart_the_failures_are_rationed(site):
    site.refuse(hami())
    assert site.shown(*BIG)[GPU] == 0
    site.waiting.put(replica("small", hami(10, 1000)))
    for _ in range(MOST_FAILURES - 1):
        assert site.shown(*BIG)[GPU] == 1
        site.refuse(hami())
    assert site.shown(*BIG, now=PERIOD - 1)[GPU] == 0
    assert site.shown(*BIG, now=PERIOD)[GPU] == 1


def test_a_kind_that_wants_other_cards_never_closes_the_node(site):
    wishful = replica("set-1", hami(10, 1000))
    wishful["metadata"]["annotations"] = {"nvidia.com/use-gputype": "V100"}
    for _ in range(MOST_FAILURES):
        site.refusals.add(read_pod(wishful), 0)
    site.waiting.put(wishful)
    assert any(site.shown()[name] < count for name, count in {GPU: 1, CORES: 10, MEM: 1000}.items())
    assert not site.headroom.lifted
    site.waiting.put(replica("other", hami(20, 2000)))
    assert all(site.shown()[name] >= n for name, n in {GPU: 1, CORES: 20, MEM: 2000}.items())
    assert site.headroom.lifted == site.refusals.kinds.keys()


def test_a_hold_outlasts_a_restart_and_ends_when_no_such_pod_waits(site, tmp_path):
    site.refuse(hami(10, 15000))
    asyncio.run(site.refusals.save())
    again = Refusals(tmp_path / "other.json", load(tmp_path / "refusals.json"), 1000)
    again.expire(site.waiting.kinds, 2000)
    again.expire((), 2000 + GRACE)
    assert again.kinds == site.refusals.kinds != {}
    again.expire((), 2001 + GRACE)
    assert not again.kinds


def test_a_pod_that_may_preempt_lacks_only_what_its_victim_requests(site):
    running = replica("whole", hami()), replica("peer", hami(10, 30000), priority=9)
    site.waiting.put(urgent := replica("urgent", hami(30, 20000), priority=9))
    invited = {GPU: 0, CORES: 90, MEM: 20000}
    assert site.shown(*running) == invited
    # Something else keeps it off this node, which must not stay closed for it.
    late = PREEMPTION_PATIENCE + 1
    assert site.shown(*running, now=late) == {GPU: 64, CORES: 90, MEM: 10000}
    urgent["status"]["nominatedNodeName"] = "n1"
    site.waiting.put(urgent)
    assert site.shown(*running, now=late) == invited


@pytest.mark.parametrize(("whole", "small"), [(9, 9), (0, 0)], ids=["peer", "in vain"])
def test_no_preemption_is_invited_that_might_not_make_room(site, whole, small):
    running = [replica("whole", hami(), priority=whole)]
    running += [replica("peer", hami(10, 30000), priority=9)]
    running += [replica("small", hami(10, 1000), priority=small)]
    site.waiting.put(replica("urgent", hami(30, 20000), priority=9))
    assert site.shown(*running) == {GPU: 64, CORES: 80, MEM: 9000}


def test_no_preemption_is_invited_of_a_pod_that_holds_a_card_for_kai(site):
    reservation = replica("gpu-reservation", hami())
    reservation["metadata"] |= {"namespace": "kai-reservation", "labels": {GROUP: "a"}}
    assert read_pod(reservation).fractions.is_reservation
    site.waiting.put(replica("urgent", hami(30, 20000), priority=9))
    shown = site.shown(reservation, replica("peer", hami(10, 30000), priority=9))
    assert shown == {GPU: 64, CORES: 90, MEM: 10000}


def test_memory_in_use_is_published_by_its_peak():
    steady = Steady()
    wobble = [steady.level((1500, 100, 2000)[n % 3] * MIB, n) for n in range(999)]
    assert set(wobble) == {2 * STEP}
    assert (steady.level(0, 1000), steady.level(0, 1000 + MEMORY)) == (2 * STEP, 0)
