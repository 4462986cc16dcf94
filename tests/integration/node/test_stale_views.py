import asyncio
import os
import socket
from unittest.mock import Mock

from gpuwarden.enforce.shim_server import ShimServer
from gpuwarden.host.procfs import find_process


def test_only_a_fresh_placement_cuts_a_shim_off(tmp_path):
    """Status may ask under a tenant that the process has just left."""
    me, (path, links) = find_process(os.getpid()), (tmp_path / "s", tmp_path / "links")
    host = Mock(**{"tenant_of_shim.return_value": "new", "limits_known.return_value": None})

    async def story():
        server = ShimServer(Mock(burst=0.25))
        links.mkdir()
        server.listen(path, links)
        serving = asyncio.create_task(server.serve(host))
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as shim:
            shim.connect(str(path))
            await asyncio.to_thread(shim.recv, 99)
            assert not server.is_gated(me, "old") and server.is_gated(me, "new")
            server.follow(me, "newer")
            assert not server.is_gated(me, "new") and shim.recv(99) == b""
        serving.cancel()
        await asyncio.gather(serving, return_exceptions=True)
        server.close()

    asyncio.run(story())
