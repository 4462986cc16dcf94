"""A thread for calls that may never return."""

import asyncio
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


def _settle(answer: asyncio.Future[Any], result: object, error: Exception | None) -> None:
    if answer.done():
        return
    if error is None:
        answer.set_result(result)
    else:
        answer.set_exception(error)


class Worker:
    """Runs calls in order. Unlike an executor's, a stuck thread here does not block exit."""

    def __init__(self, name: str) -> None:
        self._calls = queue.SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None]()
        self._submitted = self._ended = 0  # Each is written by one thread.
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    def submit(self, function: Callable[[], T]) -> asyncio.Future[T]:
        """It waits its turn, and is left out if the answer is cancelled before then."""
        # By hand, since `wrap_future` and `timeout` cost as much as a partial poll of a card.
        answer: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._submitted += 1
        self._calls.put((function, answer))
        return answer

    async def call(self, function: Callable[[], T], deadline: float) -> T:
        """Raises TimeoutError after `deadline` seconds, or at once if an earlier call is stuck."""
        if self._ended < self._submitted:
            raise TimeoutError
        answer = self.submit(function)
        loop, number, due = answer.get_loop(), self._submitted, time.monotonic() + deadline
        timer: asyncio.TimerHandle

        def wait_on() -> None:
            """What held the loop up may have held the thread too, through no fault of the call."""
            nonlocal timer
            timer = loop.call_later(min(time.monotonic() - due, deadline), give_up)

        def give_up() -> None:
            if self._ended < number:  # Or its answer is on the way.
                _settle(answer, None, TimeoutError())

        timer = loop.call_later(deadline, wait_on)
        try:
            return await answer
        finally:
            timer.cancel()

    def stop(self) -> None:
        self._calls.put(None)

    def _serve(self) -> None:
        for call in iter(self._calls.get, None):
            self._run(*call)
            del call  # It may hold much.

    def _run(self, function: Callable[[], Any], answer: asyncio.Future[Any]) -> None:
        result, failure = None, None
        try:
            result = None if answer.cancelled() else function()
        except Exception as error:
            failure = error
        self._ended += 1
        with suppress(RuntimeError):  # The loop has closed.
            answer.get_loop().call_soon_threadsafe(_settle, answer, result, failure)
