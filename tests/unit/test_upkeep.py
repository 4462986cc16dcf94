import asyncio
import socket
import ssl
from unittest.mock import Mock

import pytest
import uvloop

import virtual_loop
from gpuwarden.daemon.upkeep import log_loop_error, persist, run_until
from loopback import make_certificate


async def cancel_as_the_handshake_ends(folder):
    """TLS then has its last message left to send, on a transport that uvloop has closed."""
    make_certificate(certificate := folder / "certificate", key := folder / "key")
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(certificate, key)
    trust, loop = ssl.create_default_context(cafile=certificate), asyncio.get_running_loop()
    ours, theirs = socket.socketpair()
    theirs.setblocking(False)
    with serving.wrap_socket(theirs, server_side=True, do_handshake_on_connect=False) as peer:
        connecting = loop.create_task(
            loop.create_connection(
                asyncio.Protocol, sock=ours, ssl=trust, server_hostname="127.0.0.1"
            )
        )
        for _ in range(2):  # One turn makes the transport, and the next sends its hello.
            await asyncio.sleep(0)
        with pytest.raises(ssl.SSLWantReadError):
            peer.do_handshake()
        connecting.cancel()
        await asyncio.wait([connecting])


@pytest.mark.parametrize(("handler", "is_logged"), [(None, True), (log_loop_error, False)])
def test_a_cancelled_connection_leaves_no_traceback(tmp_path, caplog, handler, is_logged):
    async def main():
        asyncio.get_running_loop().set_exception_handler(handler)
        await cancel_as_the_handshake_ends(tmp_path)

    uvloop.run(main())
    assert ("the handler is closed" in caplog.text) is is_logged


@pytest.mark.parametrize(
    "error",
    [
        ValueError("ours"),
        RuntimeError("unable to perform operation on <another>; the handler is closed"),
    ],
)
def test_any_other_error_on_a_closed_connection_is_logged(error):
    loop = Mock()
    log_loop_error(loop, {"exception": error, "transport": Mock()})
    assert loop.default_exception_handler.called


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
