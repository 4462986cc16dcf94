"""A thread for calls that may never return."""

import asyncio
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


class Worker:
    """Runs one call at a time. Unlike an executor's, a stuck thread here does not block exit."""

    def __init__(self, name: str) -> None:
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = queue.SimpleQueue()
        self._last: Future[Any] | None = None
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    async def call(self, function: Callable[[], T], deadline: float) -> T:
        """Raises TimeoutError after `deadline` seconds, or at once if an earlier call is stuck."""
        if self._last is not None and not self._last.done():
            raise TimeoutError
        result: Future[T] = Future()
        self._last = result
        self._calls.put((function, result))
        async with asyncio.timeout(deadline):
            return await asyncio.wrap_future(result)

    def _serve(self) -> None:
        while True:
            function, result = self._calls.get()
            if result.set_running_or_notify_cancel():
                try:
                    result.set_result(function())
                except Exception as error:
                    result.set_exception(error)
