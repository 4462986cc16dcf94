"""Blocks that do not add up to an order keep less than one block above a request, and no more."""

import random

import pytest

from gpuwarden.model.swap import CARD_MARGIN, Obstacle
from memory.model_swap import CARD, CONTEXT, GIB, MIB, TICK, CoarseShim, ModelNode

USABLE = CARD - CARD_MARGIN
# In GiB. With its context and five blocks of 2, the owner is 1 above its request.
REQUEST, STAYS = 9.5, 10.5


@pytest.fixture
def node():
    with ModelNode() as made:
        made.run(2)  # A new agent refuses nothing at first.
        yield made


def start_owner(node, blocks):
    limits = {"swap": True, "memory_request": f"{REQUEST * 1024:.0f}Mi"}
    return node.start("owner", *[2] * blocks, kind=CoarseShim, **limits)


def ask_for_all_but(node, gibs):
    new = node.start(f"new-{len(node.shims)}", settle=0.1)
    return new.allocate((USABLE - CONTEXT) / GIB - gibs)


def is_served(node, new, each_tick=lambda: None):
    for _ in range(200):
        node.run(0.1, each_tick)
        if not new.to_allocate:
            node.end(new)
            node.run(0.3, each_tick)
            return not new.failures
    pytest.fail("it was neither served nor refused")


def be_found_coarse(node):
    new = ask_for_all_but(node, REQUEST)
    node.run(0.2)
    assert new.failures == 1
    node.end(new)
    node.run(0.3)
    assert node.broker.tenant_view("owner", 0).obstacle is Obstacle.TOO_COARSE


@pytest.mark.parametrize("stopped_for", [0, 1.5])
def test_what_comes_back_can_leave_again_however_late_it_answered(node, stopped_for):
    owner = start_owner(node, 10)
    assert is_served(node, ask_for_all_but(node, STAYS))
    owner.stopped, new = True, ask_for_all_but(node, REQUEST)
    node.run(stopped_for)
    owner.stopped = False
    assert not is_served(node, new)
    owner.call()
    node.run(1)
    assert not owner.swapped and is_served(node, ask_for_all_but(node, STAYS))


def test_what_it_allocates_later_can_leave(node):
    owner = start_owner(node, 5)
    be_found_coarse(node)
    owner.allocate(2, 2)
    node.run(1)
    assert is_served(node, ask_for_all_but(node, STAYS))


def test_a_small_block_in_place_of_a_large_one_can_leave(node):
    owner = start_owner(node, 5)
    be_found_coarse(node)
    owner.free(2 * GIB)
    node.run(0.5)
    owner.allocate(1, 1)
    node.run(0.5)
    assert is_served(node, ask_for_all_but(node, REQUEST))


def test_what_it_allocates_just_before_it_sees_its_order_can_leave(node):
    owner = start_owner(node, 5)
    node.start("other", 3.5, swap=True)
    owner.stopped, new = True, ask_for_all_but(node, STAYS + 3.5)
    node.run(0.1)
    assert owner.order.least
    owner.blocks, owner.movable = owner.blocks + [2 * GIB] * 3, owner.movable + 6 * GIB
    owner.stopped = False
    node.run(TICK)
    assert owner.obstacle
    owner.stopped = True  # So its answer stays posted after the order has gone.
    node.run(0.3)
    owner.stopped = False
    assert is_served(node, new)


def test_a_block_that_swap_space_had_no_room_for_can_leave_once_it_has():
    with ModelNode(swap_space=11 * GIB) as node:
        node.run(2)
        parked = node.start("parked", 10, swap=True, kind=CoarseShim)
        node.broker.park("parked")
        node.run(1)
        node.start("owner", 2, 2, 2, 2, swap=True, kind=CoarseShim)
        assert not is_served(node, ask_for_all_but(node, 8.5))
        assert node.broker.tenant_view("owner", 0).obstacle is Obstacle.TOO_COARSE
        node.end(parked)
        node.run(1)
        assert is_served(node, ask_for_all_but(node, 4.5))


def test_it_has_turns_as_long_as_a_neighbours_with_fine_blocks(node):
    coarse, fine = (
        node.start(name, *blocks, swap=True, busy=True, settle=0, kind=CoarseShim)
        for name, blocks in {"coarse": [20, 21], "fine": [1] * 41}.items()
    )
    node.run(300)
    assert coarse.worked == pytest.approx(fine.worked, rel=0.2)


def test_a_suspension_takes_all_of_it(node):
    owner = start_owner(node, 5)
    be_found_coarse(node)
    node.broker.set_suspended("owner", suspended=True)
    node.run(1)
    assert owner.on_card == CONTEXT


def test_a_buffer_that_comes_and_goes_has_it_asked_ever_more_seldom(node):
    owner = start_owner(node, 5)
    be_found_coarse(node)
    asked, began = set(), node.now

    def note_order():
        if owner.order.least:
            asked.add(round(node.now))

    while node.now < began + 25:
        owner.free(2 * GIB)
        node.run(0.2)
        owner.allocate(2)
        node.run(0.2)
        assert not is_served(node, ask_for_all_but(node, REQUEST), note_order)
    assert 1 <= len(asked) <= 6


def test_it_is_not_asked_again_while_it_has_no_more_to_give(node):
    owner = start_owner(node, 5)
    be_found_coarse(node)
    owner.busy, orders = True, []
    assert not is_served(
        node, ask_for_all_but(node, REQUEST), lambda: orders.append(owner.order.least)
    )
    assert not any(orders)


def test_a_refusal_still_comes_beside_one_that_keeps_freeing_and_allocating(node):
    owner = start_owner(node, 5)

    def churn():
        if not (owner.order.least or owner.swapped or owner.to_allocate):
            owner.free(2 * GIB) if len(owner.blocks) == 5 else owner.allocate(2)

    new = ask_for_all_but(node, REQUEST - 0.5)
    assert not is_served(node, new, churn)


def test_a_late_answer_is_not_held_against_a_sibling(node):
    start_owner(node, 5).drains_for = 1.5
    sibling = start_owner(node, 0).allocate(0.25)
    node.run(0.5)
    assert is_served(node, ask_for_all_but(node, STAYS + 0.5)) and sibling.swapped


def test_processes_that_each_answer_late_do_not_each_delay_a_neighbour(node):
    for _ in range(4):
        slow = node.start("slow", 10, swap=True, priority="low", kind=CoarseShim)
        slow.blocks, slow.drains_for = [CARD], 5
    other, new = node.start("other", 30, swap=True), node.start("new")
    new.allocate(10)
    node.run(6)
    assert other.swapped and not (new.to_allocate or new.failures)


def test_its_failure_does_not_end_a_wait_for_a_dead_neighbours_memory(node):
    owner, old = start_owner(node, 5), node.start("old", 60, swap=True)
    first, second = node.start("first"), node.start("second")
    owner.stopped = old.stopped = True
    first.allocate(8.25)
    node.run(0.1)
    second.allocate(30)
    node.run(0.1)
    assert owner.order.least
    owner.stopped = False
    node.end(old, lingers=2)
    node.run(1)
    assert node.said("swap_failed") and not (second.failures or second.to_allocate)


@pytest.mark.parametrize("seed", range(6))
def test_whatever_neighbours_do_all_but_a_block_above_each_request_can_be_had(node, seed):
    rng = random.Random(seed)
    requests = {name: rng.randint(4000, 12000) * MIB for name in "ab"}
    for name, request in requests.items():
        for _ in range(rng.choice((1, 2))):
            limits = {"swap": True, "memory_request": f"{request // MIB}Mi"}
            node.start(name, kind=CoarseShim, settle=0.1, **limits).drains_for = rng.choice(
                (0, 1.5)
            )
    shims = list(node.shims)

    def stir():
        shim, deed = rng.choice(shims), rng.random()
        if deed < 0.5 and shim.on_card + shim.swapped < 10 * GIB:
            shim.allocate(*(rng.randint(2, 8) / 4 for _ in range(rng.randint(1, 3))))
        elif deed < 0.8:
            shim.call()
        elif shim.blocks and not (shim.swapped or shim.order.least):
            shim.free(rng.choice(shim.blocks))
        node.run(rng.choice((0, TICK, 0.3)))

    for _ in range(12):
        for _ in range(rng.randint(0, 6)):
            stir()
        # No block is over 2 GiB. To ask for more than is sure makes orders fail.
        slack = rng.choice((0, 1, 2)) * len(requests)
        new = ask_for_all_but(node, sum(requests.values()) / GIB + slack)
        stir()
        assert is_served(node, new) or slack < 2 * len(requests)
