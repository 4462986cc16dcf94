"""An idle tenant leaves the card though nobody asks for the room."""

import pytest

from gpuwarden.enforce import contract
from memory.model_swap import GIB, ModelNode


@pytest.fixture
def node():
    with ModelNode(cards=1) as made:
        yield made


def test_it_leaves_down_to_its_request_and_stays_back_after_its_next_call(node):
    tenant = node.start("notebook", 30, swap=True, memory_request="10Gi")
    node.broker.park("notebook")
    node.run(2)
    assert tenant.on_card == 10 * GIB
    moved = tenant.moved
    tenant.call()
    node.run(5)
    assert (len(tenant.delays), tenant.swapped, tenant.moved) == (1, 0, moved)


def test_a_call_in_mid_move_gets_through(node):
    tenant = node.start("notebook", 60, swap=True)
    node.broker.park("notebook")
    node.run(0.3)
    assert 0 < tenant.swapped < 60 * GIB
    tenant.call()
    node.run(5)
    assert (len(tenant.delays), tenant.swapped) == (1, 0)


def test_one_that_cannot_leave_is_asked_once(node):
    node.start("notebook", 30, swap=True).refuses = contract.SHARES_DEVICES
    node.broker.park("notebook")
    node.run(70)
    assert len(node.said("swap_failed")) == 1
