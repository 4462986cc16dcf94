"""Waiting on the wall clock, for the integration tests."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor


def _rest(at_least: float, asked_at: float) -> None:
    """Longer after a costly question, or asking the agent would take a core from other tests."""
    time.sleep(max(at_least, min(5 * (time.monotonic() - asked_at), 0.04)))


def eventually(
    condition: Callable[[], object],
    seconds: float = 10,
    *,
    every: float = 0.01,
    explain: Callable[[], object] = str,
):
    """Return the first true value of `condition`."""
    deadline = time.monotonic() + seconds
    while True:
        asked_at = time.monotonic()
        if value := condition():
            return value
        assert time.monotonic() < deadline, f"waited {seconds} s in vain\n{explain()}"
        _rest(every, asked_at)


def stays(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while (asked_at := time.monotonic()) < deadline:
        if not condition():
            return False
        _rest(0.005, asked_at)
    return True


def at_once(function, items: Iterable) -> list:
    """Call `function` on every item side by side, so that their waits overlap."""
    items = list(items)

    def call(item):
        try:
            return function(item)
        except BaseException as error:
            error.add_note(f"for {item!r}")
            raise

    with ThreadPoolExecutor(len(items) or 1) as pool:
        return list(pool.map(call, items))
