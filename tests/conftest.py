import pytest

from rig import Rig


@pytest.fixture
def rig():
    """A node with no agent yet."""
    rig = Rig()
    yield rig
    log = rig.log()
    rig.close()
    assert "Traceback" not in log and "Sanitizer" not in log and "runtime error" not in log, log


@pytest.fixture
def node(rig):
    """A node with one GPU and an agent on its defaults."""
    rig.start_agent()
    return rig
