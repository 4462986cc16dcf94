"""The output on an event loop of its own, and a stand-in for answers that no real server gives."""

import asyncio
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

import uvloop
from aiohttp import web

from gpuwarden.config.sections import InfluxSettings
from gpuwarden.telemetry.influx import InfluxOutput
from waiting import eventually

FLUSH = 0.02


def points(count: int, start: int = 0, padding: int = 0) -> list[str]:
    numbers = range(start, start + count)
    return [
        f'm,node=a n={n}i,s="{"x" * padding}" {1_700_000_000 * 10**9 + n * 10**6}' for n in numbers
    ]


class Loop:
    def __init__(self) -> None:
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def wait(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(10)

    def call(self, function, *arguments):
        async def call():
            return function(*arguments)

        return self.wait(call())

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


class Output:
    def __init__(self, loop: Loop, folder, url: str, token=None, **options) -> None:
        self.changes: list[str | None] = []
        self._loop = loop
        # The options may be smaller than a config file allows.
        settings = InfluxSettings(url=url, token=token)
        settings = settings.model_copy(update={"flush_seconds": FLUSH} | options)
        self._output = InfluxOutput(settings, folder, self.changes.append)
        self.stats = self._output.stats
        self._task = loop.call(asyncio.create_task, self._output.run())

    def submit(self, lines) -> None:
        self._loop.call(self._output.submit, lines)

    def reaches(self, **wanted) -> None:
        def seen():
            # On the loop, or a count could be seen before the log line that goes with it.
            return self._loop.call(lambda: {name: getattr(self.stats, name) for name in wanted})

        with suppress(AssertionError):
            eventually(lambda: seen() == wanted)
        assert seen() == wanted, (self.stats, self.changes[-3:])

    def spools(self, lines) -> None:
        """Submit lines, and wait until they have changed the spool."""
        before = (self.stats.spool_bytes, self.stats.dropped)
        self.submit(lines)
        eventually(lambda: (self.stats.spool_bytes, self.stats.dropped) != before)

    def problem(self) -> str:
        eventually(lambda: self.changes and self.changes[-1])
        return self.changes[-1]

    def recovers(self) -> None:
        eventually(lambda: self.changes[-1:] == [None])

    def close(self) -> None:
        async def close(task):
            assert task.cancel(), "run() ended by itself"
            await asyncio.wait([task])
            await self._output.close()

        task, self._task = self._task, None
        if task:
            self._loop.wait(close(task))


@dataclass
class Write:
    at: float
    url: str
    headers: dict
    lines: list[str]


class StandIn:
    """`answer(write)` gives a response, or None to store the lines. `hanging` holds requests."""

    def __init__(self, loop: Loop, tls=None) -> None:
        self.answer = lambda write: None
        self.hanging, self.delay = False, 0.0
        self.writes: list[Write] = []
        self.stored: list[str] = []
        self._loop = loop
        self._runner = loop.wait(self._start(tls))
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._runner.addresses[0][1]}"

    def fail(self, status: int, body=None, **options) -> None:
        self.answer = lambda write: web.json_response(body, status=status, **options)

    def mend(self) -> None:
        self.answer, self.hanging = lambda write: None, False

    def close(self) -> None:
        self.mend()
        self._loop.wait(self._runner.cleanup())

    async def _start(self, tls) -> web.AppRunner:
        app = web.Application(client_max_size=8 << 20)
        app.router.add_route("*", "/{path:.*}", self._handle)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        return runner

    async def _handle(self, request: web.Request) -> web.Response:
        lines = (await request.text()).split("\n")
        write = Write(time.monotonic(), request.path_qs, dict(request.headers), lines)
        self.writes.append(write)
        await asyncio.sleep(self.delay)
        while self.hanging:  # noqa: ASYNC110 (it is set from another thread)
            await asyncio.sleep(0.005)
        if (response := self.answer(write)) is not None:
            return response
        self.stored += lines
        return web.Response(status=204)
