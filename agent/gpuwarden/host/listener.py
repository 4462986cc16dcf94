"""A listening socket that can be replaced while it is served, and that no flood can keep busy."""

import asyncio
import socket
import time
from collections.abc import Callable

from gpuwarden.host.rates import Bucket

# Accepting in spells bounds the time that a flood of connections can take from control.
ACCEPTS_A_SPELL = 32
ACCEPTS_A_SECOND = 1000
REFUSALS_A_SECOND = 10_000  # They are cheap, and other callers wait behind them.
REST_AFTER_FAILURE = 0.02


class Listener:
    def __init__(self) -> None:
        self._socket: socket.socket | None = None
        self._waiting = asyncio.Event()
        self._accepts = Bucket(ACCEPTS_A_SECOND, burst=ACCEPTS_A_SECOND)
        self._refusals = Bucket(REFUSALS_A_SECOND, burst=ACCEPTS_A_SECOND)
        self._left_in_spell = 0

    def use(self, bound: socket.socket) -> None:
        bound.setblocking(False)
        bound.listen(socket.SOMAXCONN)
        self.close()
        self._socket = bound
        self._waiting.set()

    def close(self) -> None:
        if self._socket is not None:
            asyncio.get_running_loop().remove_reader(self._socket.fileno())
            self._socket.close()
            self._socket = None

    async def accept(
        self, admits: Callable[[socket.socket], bool] = lambda _: True
    ) -> socket.socket:
        """Raises OSError, after a rest, if no caller can be taken. It closes those not admitted."""
        while True:
            if not self._left_in_spell:
                now = time.monotonic()
                await asyncio.sleep(max(self._accepts.delay(now), self._refusals.delay(now)))
                await self._until_called()
                self._left_in_spell = ACCEPTS_A_SPELL
            self._left_in_spell -= 1
            try:
                connection = self._take()
            except (BlockingIOError, ConnectionAbortedError):
                self._left_in_spell = 0
            except OSError:  # It leaves the socket readable.
                self._left_in_spell = 0
                await asyncio.sleep(REST_AFTER_FAILURE)
                raise
            else:
                if admits(connection):
                    self._accepts.spend(time.monotonic())
                    return connection
                connection.close()
                self._refusals.spend(time.monotonic())

    def _take(self) -> socket.socket:
        if self._socket is None:
            raise BlockingIOError
        return self._socket.accept()[0]

    async def _until_called(self) -> None:
        loop, watched = asyncio.get_running_loop(), self._socket
        self._waiting.clear()
        if watched is not None:
            loop.add_reader(watched.fileno(), self._waiting.set)
        try:
            await self._waiting.wait()
        finally:
            if watched is not None and watched is self._socket:
                loop.remove_reader(watched.fileno())
