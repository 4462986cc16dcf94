"""What a budget lets a person book, how picked cards are named, and whose job a name means."""

import pytest

from gpuwarden.errors import NotFoundError
from gpuwarden.model.booking import Booking, Room
from gpuwarden.model.budget import Budget
from gpuwarden.model.gpu_settings import EffectiveGpuSettings
from gpuwarden.model.owner import Owner
from gpuwarden.model.tenant import Tenant
from gpuwarden.node.caller import Caller
from gpuwarden.node.privacy import find_for
from gpuwarden.node.shared_card import SharedCard
from gpuwarden.node.visibility import naming

GIB = 1 << 30
CARD, SETTINGS = 80 * GIB, EffectiveGpuSettings({})


@pytest.mark.parametrize(
    ("budget", "cores", "gib"),
    [
        (None, 100, 80),
        (Budget(max_gpus=2, cores=100, memory="100%"), 100, 80),
        (Budget(cores=25), 25, 20),
        (Budget(memory="40Gi"), 50, 40),
        (Budget(cores=10, memory="50%"), 10, 40),
    ],
)
def test_a_job_with_no_limits_books_the_card_or_its_budget(budget, cores, gib):
    assert Booking.allowed_by(budget, SETTINGS, CARD) == Booking(1, cores, gib * GIB)


def test_a_persons_bookings_count_only_up_to_their_budget():
    asked = Booking(3, 120, 30 * GIB, 60 * GIB)
    budget = Budget(cores=50, memory="50%")
    assert asked.within(budget, SETTINGS, CARD) == Booking(1, 50, 30 * GIB, 10 * GIB)
    assert asked.within(None, SETTINGS, CARD) == asked


def test_a_person_books_one_equal_slice():
    sliced = EffectiveGpuSettings({}, max_tenants=4, equal_slices=True)
    assert Booking(4, 100).within(Budget(), sliced, CARD) == Booking(1, 25)


def test_a_card_given_whole_has_no_room_but_is_not_overbooked():
    room = Room(SETTINGS, CARD, Booking(2, 30), kept=Booking(0, 100, CARD))
    assert room.lacks(Booking(1, 10, GIB), Booking()) == ["cores", "memory"]
    assert not room.overbooked()


def test_cards_are_named_by_number_only_while_cuda_counts_them_as_nvml_does():
    cards = [SharedCard(0, "GPU-a"), SharedCard(1, "GPU-b")]
    assert naming(["GPU-b"], cards, all_answer=True)["CUDA_VISIBLE_DEVICES"] == "1"
    assert naming(["GPU-b"], cards, all_answer=False)["CUDA_VISIBLE_DEVICES"] == "GPU-b"
    cards[0].instances = {}
    assert naming(["GPU-b"], cards, all_answer=True)["CUDA_VISIBLE_DEVICES"] == "GPU-b"


def test_a_user_cancels_only_their_own():
    ann, bob, cat = (Owner(uid=1000 + n, name=name) for n, name in enumerate("abc"))
    jobs = [Tenant(id=owner.name, name="train", cgroup=None, owner=owner) for owner in (ann, bob)]
    assert find_for(Caller("b", role="user", owner=bob), "train", jobs, "job").id == "b"
    for owner, word in ((bob, "a"), (cat, "train")):
        with pytest.raises(NotFoundError):
            find_for(Caller("x", role="user", owner=owner), word, jobs, "job")
