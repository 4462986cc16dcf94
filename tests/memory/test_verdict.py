import pytest

from gpuwarden.control.memory import find_overrun


@pytest.mark.parametrize(
    ("cap", "sizes", "victim"),
    [
        (100, {1: 60, 2: 40}, None),
        (None, {1: 500}, None),
        (100, {1: 500, 2: None}, None),
        (100, {1: 80, 2: 30, 3: 5}, 2),
        (100, {1: 90, 2: 95, 3: 80}, 2),
        (100, {1: 60, 2: 60}, 2),
    ],
    ids=["at the cap", "no cap", "unknown", "smallest enough", "none enough", "higher pid"],
)
def test_who_goes(cap, sizes, victim):
    overrun = find_overrun(cap, sizes)
    assert (overrun and overrun.pid) == victim
