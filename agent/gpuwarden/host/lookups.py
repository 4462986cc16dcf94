"""A cache of answers from the name service, which may hang and so is asked only in threads."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

FRESH_FOR = 30.0
MOST_THREADS = 4
MOST_KEPT = 16384
POLL, SLOWEST_POLL = 0.002, 0.1


class Lookups(Generic[K, V]):
    """`ask` raises KeyError if there is no such thing, and OSError if it cannot tell."""

    def __init__(self, ask: Callable[[K], V]) -> None:
        self._ask = ask
        self._answers: dict[K, V | None] = {}
        self._asked_at: dict[K, float] = {}
        self._under_way: set[K] = set()
        self._waiting: deque[K] = deque()
        self._lock, self._threads = threading.Lock(), 0
        self.revision = 0  # rises when an answer comes or changes

    def get(self, key: K) -> V | None:
        """The latest answer, at once. One that is missing or old is asked for."""
        asked_at = self._asked_at.get(key)
        if asked_at is None or time.monotonic() - asked_at > FRESH_FOR:
            self._request(key)
        return self._answers.get(key)

    def is_answered(self, key: K) -> bool:
        return key in self._answers

    async def wait(self, key: K, patience: float) -> V | None:
        rest = POLL
        while self.get(key) is None and not self.is_answered(key) and patience > 0:
            await asyncio.sleep(min(rest, patience))
            patience, rest = patience - rest, min(2 * rest, SLOWEST_POLL)
        return self._answers.get(key)

    def _request(self, key: K) -> None:
        with self._lock:
            self._asked_at.pop(key, None)
            self._asked_at[key] = time.monotonic()
            if len(self._asked_at) > MOST_KEPT:
                oldest = next(iter(self._asked_at))
                del self._asked_at[oldest]
                self._answers.pop(oldest, None)
            if key not in self._under_way and len(self._waiting) < MOST_KEPT:
                self._under_way.add(key)
                self._waiting.append(key)
            if self._threads < MOST_THREADS:
                with suppress(RuntimeError):  # There is no thread to be had; the key waits.
                    threading.Thread(target=self._serve, name="users", daemon=True).start()
                    self._threads += 1

    def _serve(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._threads -= 1
                    return
                key = self._waiting.popleft()
            with suppress(OSError):
                try:
                    answer: V | None = self._ask(key)
                except (KeyError, ValueError):
                    # A directory that is down also says "no such", so what was known is kept.
                    answer = self._answers.get(key)
                with self._lock:
                    if key not in self._answers or answer != self._answers[key]:
                        self._answers[key] = answer
                        self.revision += 1
            self._under_way.discard(key)
