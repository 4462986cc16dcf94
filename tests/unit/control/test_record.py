import dataclasses

import pytest

from gpuwarden.control.pid import Pid
from gpuwarden.control.state import TenantState
from gpuwarden.model.record import replace


def test_replace_copies_as_the_standard_one_does():
    for old, changes in ((Pid(0.5), {}), (TenantState(usage=0.1), {"wanted": 0.2})):
        before = repr(old)
        new = replace(old, **changes)
        assert new is not old and new == dataclasses.replace(old, **changes)
        assert repr(old) == before
    with pytest.raises(AttributeError):
        replace(Pid(), misspelt=1)
