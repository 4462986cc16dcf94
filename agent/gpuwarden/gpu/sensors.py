"""The readings that only telemetry uses, taken apart from the control loops."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import pynvml

from gpuwarden.control.vitals import Activity, Vitals
from gpuwarden.gpu.gauges import Gauges
from gpuwarden.gpu.gpm import Gpm
from gpuwarden.gpu.optional import Feature
from gpuwarden.gpu.polling import Latest, Source, keep_polling
from gpuwarden.gpu.xids import XidWatch


@dataclass(frozen=True)
class DcgmOptions:
    """`auto` connects to a host engine if the library is installed, and never embeds one."""

    mode: Literal["auto", "connect", "embedded", "off"] = "auto"
    address: str = "127.0.0.1:5555"  # or the path of a Unix socket
    library: str | None = None


class _CardReader:
    def __init__(self, index: int, interval: float) -> None:
        self._index = index
        self._finding = Feature()
        self._handle: Any = None
        self._gauges, self._gpm = Gauges(), Gpm(interval)
        self._vitals: Latest[Vitals] = Latest(interval)

    def vitals(self) -> Vitals:
        activity = self._gpm.activity.get() or Activity()
        return replace(self._vitals.get() or Vitals(), activity=activity)

    def poll(self) -> None:
        if self._handle is None:
            self._handle = self._finding.attempt(pynvml.nvmlDeviceGetHandleByIndex, self._index)
        if self._handle is None:
            return
        started_at = time.monotonic()
        self._vitals.put(self._gauges.read(self._handle), started_at)
        self._gpm.poll(self._handle)

    def close(self) -> None:
        self._gpm.close()


class Sensors:
    """NVML must have been started. `on_xid(gpu index, xid)` is called on the event loop."""

    def __init__(
        self, count: int, interval: float, dcgm: DcgmOptions, on_xid: Callable[[int, int], None]
    ) -> None:
        self._interval = interval
        self._on_xid = on_xid
        self._loop: asyncio.AbstractEventLoop | None = None
        self.dcgm_connected: bool | None = None
        self._cards = [_CardReader(index, interval) for index in range(count)]
        self._xids = [XidWatch(i, interval, partial(self._report_xid, i)) for i in range(count)]

    async def run(self) -> None:
        self._loop = asyncio.get_running_loop()
        # XIDs have their own threads, because they matter most when a card's other calls hang.
        sources: dict[str, Source] = {f"xids-{i}": watch for i, watch in enumerate(self._xids)}
        sources |= {f"sensors-{i}": card for i, card in enumerate(self._cards)}
        try:
            async with asyncio.TaskGroup() as tasks:
                for name, source in sources.items():
                    tasks.create_task(keep_polling(name, source, self._interval))
        finally:
            self._loop = None

    def vitals(self, index: int) -> Vitals:
        """Never blocks. A reading that is older than a few intervals is unknown."""
        xids = self._xids[index]
        return replace(self._cards[index].vitals(), xid_errors=xids.count.get(), last_xid=xids.last)

    def _report_xid(self, index: int, xid: int) -> None:
        if loop := self._loop:
            with contextlib.suppress(RuntimeError):  # The loop has just closed.
                loop.call_soon_threadsafe(self._on_xid, index, xid)
