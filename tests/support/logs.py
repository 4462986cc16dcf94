"""Finds a crash in a program's log."""

import re

CRASH = re.compile("Traceback|Sanitizer|runtime error")
BEFORE, AFTER = 1000, 5000


def expect_no_crash(log: str) -> None:
    """Shows only the first, since a long log would bury it."""
    if found := CRASH.search(log):
        raise AssertionError(log[max(found.start() - BEFORE, 0) : found.start() + AFTER])
