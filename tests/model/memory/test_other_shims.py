"""A shim from another release cannot be told the cap, so nobody dies for that."""

import pytest

from gpuwarden.node.other_shims import OtherShim
from memory.script import Script


def beside(other_shim, **options):
    script = Script(**options)
    script.other_shims[1] = other_shim
    script.hold({1: 40, 2: 40}, 2)
    return script


@pytest.mark.parametrize("on_overrun", ["kill", "term"])
@pytest.mark.parametrize("shim", [OtherShim.OLDER, OtherShim.NEWER, OtherShim.UNREADABLE])
def test_it_is_warned_once_and_only_force_ends_it(shim, on_overrun):
    script = beside(shim, on_overrun=on_overrun)
    assert script.hold({1: 500, 2: 40}, 4) == []
    assert script.said() == [("memory_warning", 1)]
    script.guard.watch.evict("t")
    assert script.tick({1: 500, 2: 40}) == [(1, f"SIG{on_overrun.upper()}")]


@pytest.mark.parametrize("shimmed", [(), (2,)])
def test_a_sibling_answers_only_for_its_own_growth(shimmed):
    script = beside(OtherShim.OLDER, shimmed=shimmed)
    assert script.hold({1: 500, 2: 60}, 4) == []
    assert script.tick({1: 500, 2: 200}) == [(2, "SIGKILL")]


@pytest.mark.parametrize(
    ("found", "deed"), [(None, "memory_kill"), (OtherShim.OLDER, "memory_warning")]
)
def test_nothing_is_done_until_the_process_has_been_looked_at(found, deed):
    script = beside(OtherShim.PENDING)
    assert script.tick({1: 500, 2: 50}) == [] and script.said() == []
    script.other_shims[1] = found
    script.tick({1: 500, 2: 50})
    assert script.said() == [(deed, 1)]
