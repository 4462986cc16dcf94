import asyncio
from unittest.mock import Mock

import pytest

import virtual_loop
from gpuwarden.daemon.upkeep import log_loop_error, persist, run_until

LATE = RuntimeError("unable to perform operation on <TCPTransport>; the handler is closed")


@pytest.mark.parametrize(
    ("error", "is_closed", "is_logged"),
    [(LATE, True, False), (LATE, False, True), (ValueError("ours"), True, True)],
)
def test_only_a_write_to_a_closed_connection_goes_unlogged(error, is_closed, is_logged):
    loop = Mock()
    log_loop_error(loop, {"exception": error, "transport": Mock(is_closing=lambda: is_closed)})
    assert loop.default_exception_handler.called is is_logged


def test_a_job_whose_clean_up_fails_does_not_keep_the_agent_from_stopping():
    lives = []

    async def job():
        lives.append(None)
        try:
            await asyncio.Event().wait()
        finally:
            if len(lives) == 1:
                raise OSError("it cannot be closed")

    async def main():
        stop = asyncio.Event()
        asyncio.get_running_loop().call_later(1, stop.set)
        async with asyncio.timeout(5):
            await run_until(stop, [persist("the job", job, Mock())])
        assert asyncio.all_tasks() == {asyncio.current_task()}

    virtual_loop.run(main())
