import dataclasses

import pytest
from gpuwarden.control.demand import Demand

from gpuwarden.control.state import TenantState
from gpuwarden.model.record import replace


def test_replace_copies_as_the_standard_one_does():
    for old, changes in ((Demand(0.5), {}), (TenantState(usage=0.1), {"charged": 0.2})):
        before = repr(old)
        new = replace(old, **changes)
        assert new is not old and new == dataclasses.replace(old, **changes)
        assert repr(old) == before
    with pytest.raises(AttributeError):
        replace(Demand(), misspelt=1)
