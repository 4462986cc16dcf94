"""How much of the agent each user may take. Operators are not counted."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from gpuwarden.errors import UserError
from gpuwarden.host.rates import Bucket

REQUESTS_A_SECOND, REQUESTS_AT_ONCE = 100, 1000
CHANGES_A_SECOND, CHANGES_AT_ONCE = 2, 60
# A dear answer counts as several requests, so a user gets about a tenth of the agent's loop.
SECONDS_A_REQUEST = 0.001
MOST_USERS = 4096
TOO_MANY = "you have too many requests or connections; try again in a second"


class TooManyError(UserError):
    """A user is past their ration."""


class Ration:
    def __init__(self) -> None:
        self._requests = Bucket(REQUESTS_A_SECOND, REQUESTS_AT_ONCE)
        self._changes = Bucket(CHANGES_A_SECOND, CHANGES_AT_ONCE)

    def allows_request(self) -> bool:
        return self._requests.take(time.monotonic())

    def take_change(self) -> None:
        if not self._changes.take(time.monotonic()):
            raise TooManyError(f"you may make {CHANGES_A_SECOND} changes a second; slow down")

    @contextmanager
    def charged(self) -> Iterator[None]:
        """For work that seldom waits, since whatever the loop does meanwhile is charged too."""
        began = time.thread_time()
        try:
            yield
        finally:
            for _ in range(int((time.thread_time() - began) / SECONDS_A_REQUEST)):
                self._requests.spend(time.monotonic())


@lru_cache(MOST_USERS)
def ration_of(uid: int) -> Ration:
    return Ration()
