import signal

import pytest

from rig import Rig

# A shell starts background commands with these ignored, and our children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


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
