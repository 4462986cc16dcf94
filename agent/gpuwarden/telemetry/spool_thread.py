"""A thread for calls that touch the disk."""

import asyncio
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


class DiskThread:
    """Runs calls in order. A stuck one blocks neither exit nor the executor that control uses."""

    def __init__(self, name: str) -> None:
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]
        self._calls = queue.SimpleQueue()
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    def call(self, function: Callable[[], T]) -> asyncio.Future[T]:
        result: Future[T] = Future()
        self._calls.put((function, result))
        return asyncio.wrap_future(result)

    def stop(self) -> None:
        self._calls.put(None)

    def _serve(self) -> None:
        for function, result in iter(self._calls.get, None):
            if result.set_running_or_notify_cancel():
                try:
                    result.set_result(function())
                except Exception as error:
                    result.set_exception(error)
            del function, result  # They may hold a batch.
