from unittest.mock import Mock

import pytest

from gpuwarden.daemon.upkeep import log_loop_error

LATE = RuntimeError("unable to perform operation on <TCPTransport>; the handler is closed")


@pytest.mark.parametrize(
    ("error", "is_closed", "is_logged"),
    [(LATE, True, False), (LATE, False, True), (ValueError("ours"), True, True)],
)
def test_only_a_write_to_a_closed_connection_goes_unlogged(error, is_closed, is_logged):
    loop = Mock()
    log_loop_error(loop, {"exception": error, "transport": Mock(is_closing=lambda: is_closed)})
    assert loop.default_exception_handler.called is is_logged
