"""Each process is looked at once, and one that fails or hangs is not taken to have no shim."""

import asyncio
import errno
import threading
from dataclasses import dataclass

from gpuwarden.enforce.contract import CONTRACT_VERSION
from gpuwarden.node import looks, other_shims
from gpuwarden.node.other_shims import OtherShim, OtherShims


@dataclass(frozen=True)
class Living:
    pid: int

    def is_alive(self):
        return True


def test_a_hang_or_an_error_is_no_absence_and_holds_up_nobody_else(monkeypatch):
    hung, failing, newer, ours = processes = [Living(pid) for pid in range(4)]
    mended, looked = threading.Event(), []

    def contracts_of(pid):
        looked.append(pid)
        if pid == hung.pid:
            mended.wait(10)
        elif pid == failing.pid and not mended.is_set():
            raise OSError(errno.EMFILE, "no descriptor")
        return {CONTRACT_VERSION + {newer.pid: 1, ours.pid: 0}.get(pid, -1)}

    async def story():
        shims = OtherShims()

        async def comes_to(*expected):
            async with asyncio.timeout(5):
                while tuple(map(shims.of, processes)) != expected:  # noqa: ASYNC110
                    await asyncio.sleep(0.005)

        assert {shims.of(process) for process in processes} == {OtherShim.PENDING}
        await comes_to(OtherShim.UNREADABLE, OtherShim.UNREADABLE, OtherShim.NEWER, None)
        mended.set()
        await comes_to(OtherShim.OLDER, OtherShim.OLDER, OtherShim.NEWER, None)

    monkeypatch.setattr(other_shims, "contracts_of", contracts_of)
    monkeypatch.setattr(looks, "PATIENCE", 0.02)
    monkeypatch.setattr(other_shims, "RETRY_SECONDS", 0.02)
    asyncio.run(story())
    assert [looked.count(process.pid) for process in (hung, newer, ours)] == [1, 1, 1]
