"""The broker's rules, with models of shims on a virtual clock."""

import pytest

from gpuwarden.enforce import contract
from gpuwarden.model.swap import Obstacle, Wait
from memory.model_swap import BLOCK, CONTEXT, GIB, ModelNode


@pytest.fixture
def node():
    with ModelNode(cards=2) as made:
        yield made


def test_a_card_is_brokered_only_while_someone_on_it_asks(node):
    plain, other = node.start("plain", 10), node.start("other", 10, gpu=1)
    assert plain.limits.room == 0
    swapper = node.start("swapper", 10, swap=True)
    assert plain.limits.room > plain.on_card and other.limits.room == 0
    assert other.page.gpus[0].room == 1
    assert node.start("new", settle=0).limits.room >= 1
    node.end(swapper)
    node.run(0.5)
    assert plain.limits.room == 0


def test_lower_priority_leaves_first_then_the_longest_idle_and_no_more_than_needed(node):
    old, recent = node.start("old", 20, swap=True), node.start("recent", 20, swap=True)
    low = node.start("low", 20, swap=True, priority="low")
    new = node.start("new", 15)
    assert not (old.moved or recent.moved or low.moved)
    new.allocate(30)
    node.run(1.5)
    assert (new.failures, low.swapped, recent.swapped) == (0, 20 * GIB, 0)
    assert old.swapped and node.free(0) <= 256 * 2**20 + BLOCK
    assert {name for name, _ in node.said("swap_out")} == {"low", "old"}


def test_a_wake_up_moves_both_ways_at_once_and_leaves_attainable_alone(node):
    first, watcher = node.start("first", 70, swap=True), node.start("watcher")
    node.start("second", 70, swap=True, settle=4)
    seen, size = set(), first.swapped
    first.call()
    node.run(3, lambda: seen.add(watcher.limits.attainable))
    assert first.delays[0] < 1.2 * size / (50 * GIB) and len(seen) == 1
    view = node.broker.tenant_view("first", 0)
    assert (view.wakes, view.swapped, view.unmovable) == (1, 0, CONTEXT)
    assert view.last_wake_seconds == pytest.approx(first.delays[0])
    assert len(node.said("swap_woke")) == 1


def test_a_request_is_kept_while_unused_and_never_swapped(node):
    owner = node.start("owner", 1, memory_request="40Gi", swap=True)
    greedy = node.start("greedy", 45, 35)
    assert (greedy.failures, greedy.on_card) == (1, 35 * GIB + CONTEXT)
    assert "memory_request of 'owner'" in node.said("swap_refused")[0][1]
    owner.allocate(42)
    node.run(1)
    greedy.allocate(4, 2)
    node.run(2)
    assert (owner.failures, greedy.failures) == (0, 2)
    assert owner.swapped and owner.on_card >= 40 * GIB


@pytest.mark.parametrize(("shares", "ratio"), [((None, None), 1), ((60, 20), 3)])
def test_trainers_take_long_turns_by_their_shares(node, shares, ratio):
    pair = [
        node.start(name, *[4] * 12, swap=True, busy=True, cores=cores, settle=0)
        for name, cores in zip("ab", shares, strict=True)
    ]
    node.run(30)
    woke, marks = len(pair[0].delays), []
    node.run(300, lambda: marks.append((len(pair[0].delays), pair[0].worked, pair[1].worked)))
    start, end = (next(m for m in marks if m[0] == n) for n in (woke + 1, marks[-1][0]))
    assert (end[1] - start[1]) / (end[2] - start[2]) == pytest.approx(ratio, rel=0.15)
    assert node.moving_seconds[0] < 33 and sum(each.worked for each in pair) > 0.9 * 330
    assert not any(each.failures or each.to_allocate for each in pair)


@pytest.mark.parametrize(("gibs", "longest"), [(41, 5), (48, 30), (64, 90)])
def test_a_turn_is_as_long_as_what_must_move_calls_for(node, gibs, longest):
    pair = [node.start(name, *[1] * gibs, swap=True, busy=True, settle=0) for name in "ab"]
    node.run(200)
    assert all(0 < max(each.delays) < longest for each in pair)
    assert sum(each.worked for each in pair) > 0.9 * 200


def test_a_neighbour_without_swap_does_not_cut_a_turn_short(node):
    trainer, plain = node.start("trainer", *[1] * 70, swap=True, busy=True), node.start("plain")

    def ask_again_and_again():
        if plain.fixed > CONTEXT:
            plain.fixed = CONTEXT
        elif not plain.to_allocate:
            plain.allocate(60)

    node.run(120, ask_again_and_again)
    assert trainer.worked > 0.9 * 120 and trainer.delays and not plain.failures


def test_a_low_priority_does_not_starve(node):
    names = {"a": "high", "b": "high", "c": "low"}
    all_three = [
        node.start(name, 45, swap=True, busy=True, priority=priority)
        for name, priority in names.items()
    ]
    node.run(500)
    assert 0 < all_three[2].worked < all_three[0].worked and len(all_three[2].delays) >= 1
    assert node.said("swap_waiting")


def test_ranks_wake_on_all_their_cards_or_none(node):
    jobs = []
    for name, gpus in (("a", (0, 1)), ("b", (1, 0))):
        ranks = [node.start(name, 45, gpu=gpu, swap=True, busy=True) for gpu in gpus]
        for rank in ranks:
            rank.ranks = ranks
        jobs.append(ranks)
    node.run(200)
    assert all(ranks[0].worked > 60 for ranks in jobs) and not node.undone


def _says_it_has_left(slot):
    slot.swap.swapped, slot.swap.leaving, slot.settled = 30 * GIB, 30 * GIB, CONTEXT + 30 * GIB


@pytest.mark.parametrize("fault", ["stopped", "busy", "lies"])
def test_a_tenant_that_will_not_leave_is_passed_over_in_the_stated_time(node, fault):
    bad, good = node.start("bad", 30, swap=True), node.start("good", 30, swap=True)
    new = node.start("new")
    bad.stopped, bad.refuses = fault != "busy", contract.STAYS_BUSY
    new.allocate(40)
    node.run(0.1)
    if fault == "lies":
        _says_it_has_left(bad.slot)
    node.run(10)
    assert new.on_card > 40 * GIB and good.swapped and not node.driver_failures
    why = Obstacle.STAYS_BUSY if fault == "busy" else Obstacle.SILENT
    assert node.broker.tenant_view("bad", 0).obstacle is why
    new.allocate(20)
    node.run(0.2)
    assert new.failures == 1 and node.said("swap_failed")[0][0] == "bad"


@pytest.mark.parametrize("word", ["pending", "settled", "wanted", "host"])
def test_a_false_figure_keeps_no_room_for_long(node, word):
    liar, idle = node.start("liar", swap=True), node.start("idle", 30, swap=True)
    size = 70 * GIB if word == "wanted" else 1 << 47
    liar.lie = lambda slot: setattr(slot.swap if word == "host" else slot, word, size)
    node.run(1)
    new = node.start("new", 55, settle=7)
    assert new.on_card > 55 * GIB and idle.swapped


def test_a_tenant_that_is_stopped_while_it_waits_costs_less_and_less(node):
    sleeper, worker = node.start("sleeper", 50, swap=True), node.start("worker", 50, swap=True)
    worker.busy = True
    node.run(2)
    sleeper.call()
    node.run(0.1)
    sleeper.stopped = True
    node.run(200)
    assert worker.worked > 165 and max(worker.delays) < 8


@pytest.mark.parametrize("pool", ["swap_space", "the host", "the cgroup idle"])
def test_with_no_host_pages_the_allocation_fails_and_an_event_says_why(node, pool):
    if pool == "swap_space":
        node.services.sharing.swap_space = 10 * GIB
    elif pool == "the host":
        node.host = 10 * GIB
    else:
        node.cgroups["idle"] = 10 * GIB
    idle = node.start("idle", 60, swap=True, settle=1)
    new = node.start("new", 40, 25, settle=1)
    assert new.failures == 1 and new.on_card > 25 * GIB and 0 < idle.host <= 10 * GIB
    assert f"{pool} has no room" in node.said("swap_refused")[0][1]


def test_host_pages_that_are_mapped_and_not_yet_touched_are_not_promised_again(node):
    node.host = 35 * GIB
    idle = [node.start(name, 35, swap=True) for name in "ab"]
    first, second = node.start("first"), node.start("second")
    for shim in idle:
        shim.is_slow_to_touch = True
    first.allocate(38)
    node.run(0.1)
    second.allocate(25)
    node.run(9)
    assert sum(shim.host for shim in idle) <= node.host
    assert (first.failures, second.failures) == (0, 1)


def test_a_full_swap_space_still_lets_two_change_places(node):
    node.services.sharing.swap_space = 22 * GIB
    first, second = node.start("a", 50, swap=True), node.start("b", 50, swap=True, settle=2)
    first.call()
    node.run(2)
    assert first.delays and second.swapped and node.broker.node_view().used <= 22 * GIB


def test_only_those_who_swap_often_keep_their_pages(node):
    pair = [node.start(name, 50, swap=True, settle=2) for name in "ab"]
    kept = []
    for shim in (*pair, pair[0]):
        shim.call()
        node.run(3)
        kept.append(bool(shim.host))
    node.run(125)
    assert kept == [False, False, True] and not pair[0].host


def test_a_suspended_tenant_gives_up_everything_until_it_is_resumed(node):
    job = node.start("job", 40, swap=True, busy=True, memory_request="30Gi")
    node.broker.set_suspended("job", suspended=True)
    node.run(3)
    assert job.on_card == job.limits.room == CONTEXT and job.page.suspended
    assert node.broker.tenant_view("job", 0).waits_for is Wait.RESUME
    node.broker.set_suspended("job", suspended=False)
    node.run(2)
    assert not job.swapped and not job.page.suspended


def test_room_is_made_and_held_for_a_restore(node):
    idle, _ = node.start("idle", 60, swap=True), node.start("job")
    node.broker.reserve("job", {0: 50 * GIB})
    assert not node.broker.is_reserved("job")
    node.run(2)
    idle.call()
    node.run(30)
    assert node.broker.is_reserved("job") and node.free(0) >= 50 * GIB - CONTEXT
    node.broker.reserve("job", {})
    node.run(2)
    assert not idle.swapped


def test_a_new_agent_fails_nothing_while_shims_come_back(node):
    out, resident = node.start("a", 50, swap=True), node.start("b", 50, swap=True, settle=2)
    asker = node.start("c", memory_request="1Gi")
    node.restart()
    asker.allocate(20).connect()
    node.run(0.5)
    assert asker.wanted
    out.connect()
    resident.connect()
    out.call()
    node.run(4)
    assert asker.on_card > 20 * GIB and out.delays and not (asker.failures or node.undone)


@pytest.mark.parametrize("hidden", [0, 10])
def test_one_that_only_says_it_has_left_and_grown_is_passed_over(node, hidden):
    liar, sibling = node.start("liar", 30 - hidden, swap=True), node.start("liar", hidden)
    honest, new = node.start("honest", 30, swap=True), node.start("new")
    liar.stopped = sibling.stopped = True
    sibling.slot.settled = sibling.slot.swap.movable = 0
    new.allocate(25)
    for _ in range(400):
        liar.swapped = liar.host = max(liar.swapped, liar.order.least)
        liar.post()
        node.run(0.02)
    assert [name for name, _ in node.said("swap_failed")] == ["liar"]
    assert honest.swapped and not (new.failures or new.to_allocate)
