"""An allocation for which room can be made does not fail, whatever its neighbours do meanwhile."""

import pytest

from memory.model_swap import CARD, CONTEXT, GIB, MIB, TICK, ModelNode


@pytest.fixture
def node():
    with ModelNode(cards=2) as made:
        made.run(2)  # A new agent refuses nothing at first.
        yield made


@pytest.mark.parametrize("after", [0, 0.02, 0.1, 0.5])
def test_the_neighbour_is_killed_and_its_memory_takes_seconds_to_go(node, after):
    old, new = node.start("old", 60, swap=True), node.start("new")
    new.allocate(70)
    node.run(after)
    node.end(old, lingers=3)
    node.run(1)
    assert (new.failures, new.on_card) == (0, 70 * GIB + CONTEXT)


def test_the_neighbour_frees_what_it_was_to_swap_out(node):
    old, new = node.start("old", 60, swap=True), node.start("new")
    old.stopped = True
    new.allocate(70)
    node.run(0.1)
    old.movable, old.stopped = 0, False
    node.run(1)
    assert (new.failures, new.on_card) == (0, 70 * GIB + CONTEXT)
    assert not node.said("swap_failed")


def test_nvml_is_a_moment_behind_a_neighbour_that_has_swapped_out(node):
    old, new = node.start("old", 60, swap=True), node.start("new")
    new.allocate((CARD - 256 * MIB - 2 * CONTEXT - 2 * MIB) / GIB)
    node.run(0.1)
    old.stopped = True
    old.movable, old.swapped, old.leaving, old.host = 0, 60 * GIB, 0, 60 * GIB
    old.post()
    old.fixed += 32 * MIB  # It is on the card, and no longer in the slot.
    node.run(0.2)
    old.fixed -= 32 * MIB
    node.run(1)
    assert new.failures == 0 and not new.to_allocate


def test_a_slot_is_read_between_two_of_its_words(node):
    old, new = node.start("old", 60, swap=True), node.start("new")
    old.lie = lambda slot: setattr(slot.swap, "movable", 0)
    new.allocate(70)
    node.run(0.1)
    old.lie = None
    node.run(2)
    assert (new.failures, new.on_card) == (0, 70 * GIB + CONTEXT)


@pytest.mark.parametrize(("neighbour", "seconds"), [({}, 0.1), ({"swap": True}, 1)])
def test_room_that_has_gone_for_good_is_soon_refused(node, neighbour, seconds):
    node.start("other", memory_request="1Gi", **neighbour)
    new = node.start("new")
    node.start("quick", 40, settle=0.2)
    new.allocate(50)
    node.run(seconds)
    assert new.failures == 1


def test_a_request_that_is_no_whole_number_of_blocks_does_not_pin_the_rest(node):
    owner = node.start("owner", 30, swap=True, memory_request="10001Mi")
    node.start("other", 40, swap=True)
    for name in ("first", "second"):
        new = node.start(name, 60, settle=4)
        assert new.failures == 0 and not new.to_allocate
        node.end(new)
        owner.call()
        node.run(3)
        assert not owner.swapped


def test_nobody_is_blamed_for_an_order_that_stood_while_nvml_hung(node):
    old, new = node.start("old", 60, swap=True), node.start("new")
    new.allocate(70)
    node.run(0.1)
    node.nvml_hangs = True
    node.run(20)
    node.nvml_hangs = False
    node.run(2)
    assert old.swapped and not (new.failures or new.to_allocate or node.said("swap_failed"))


def test_swap_works_where_nvml_gives_no_sizes(node):
    node.hides_sizes = True
    pair = [node.start(name, 50, swap=True, settle=7) for name in "ab"]
    pair[0].call()
    node.run(2)
    assert pair[0].delays and pair[1].swapped
    assert not (pair[1].failures or node.driver_failures or node.undone)


def test_a_tenant_with_swap_that_is_on_no_card_costs_no_card_its_margin(node):
    node.start("idle", swap=True, settle=0).to_allocate.clear()
    plain = node.start("plain", (CARD - CONTEXT) / GIB)
    assert (plain.failures, plain.on_card) == (0, CARD)


@pytest.mark.parametrize("from_sibling", [False, True], ids=["spare room", "its sibling's room"])
def test_the_neighbour_allocates_just_before_it_sees_its_order(node, from_sibling):
    old = node.start("old", 30, swap=True)
    sibling = node.start("old", 20 if from_sibling else 0, swap=True)
    new = node.start("new")
    old.stopped = True
    new.allocate(33 if from_sibling else 53)
    while not old.order.least:
        node.run(TICK)
    gain = (18 if from_sibling else 5) * GIB
    sibling.movable -= gain * from_sibling
    old.movable, old.stopped = old.movable + gain, False
    node.run(8)
    assert not (new.to_allocate or new.failures or node.said("swap_failed"))


def test_the_neighbour_grows_without_asking_as_it_is_told_to_leave(node):
    """As it does when it loads a module."""
    old, new = node.start("old", 60, swap=True), node.start("new")
    old.stopped = True
    new.allocate(19)
    node.run(0.3)
    old.fixed += 12 * GIB
    old.post()
    node.run(0.3)
    old.stopped = False
    node.run(10)
    assert not (new.to_allocate or new.failures or node.said("swap_failed"))
