"""The guard, while NVML's figure falls and rises with a process's swapping."""

from gpuwarden.model.record import replace
from gpuwarden.node.swap.charges import Charges
from memory.script import MIB, Script


class Swapping(Script):
    def __init__(self, found):
        self.charges, self.posted = Charges(), (0, False)
        super().__init__(shimmed=[1], found={1: found})

    def show(self, shown, swapped, moving, seconds):
        self.posted = swapped * MIB, moving
        return self.hold({1: shown}, seconds)

    def _holders(self, sizes):
        (holder,) = super()._holders(sizes)["t"]
        swapped = self.charges.swapped(holder.process, holder.memory, self.posted)
        return {"t": [replace(holder, swapped=swapped)]}


def test_a_draining_tenant_may_wake_to_what_it_held():
    script = Swapping(found=400)
    assert script.show(400, 0, False, 10) == []
    assert script.show(100, 100, True, 1) == []
    assert script.show(10, 390, False, 10) == []
    assert script.show(400, 0, False, 10) == []


def test_bytes_that_show_in_both_places_during_a_move_count_once():
    script = Swapping(found=100)
    assert script.show(100, 0, False, 10) == []
    assert script.show(100, 90, True, 10) == []


def test_a_feigned_move_hides_no_overrun():
    script = Swapping(found=100)
    script.show(100, 0, False, 10)
    assert script.show(200, 0, True, 3) == [(1, "SIGKILL")]


def test_swapped_memory_counts_against_the_cap():
    script = Swapping(found=100)
    script.show(10, 90, False, 10)
    assert script.show(100, 90, False, 3) == [(1, "SIGKILL")]


def test_a_new_agent_counts_all_of_a_process_that_is_waking_when_it_first_calls():
    charges = Charges()
    assert charges.swapped("process", 10, None) == 0
    assert [shown + charges.swapped("process", shown, (390, True)) for shown in (10, 200)] == [
        400
    ] * 2
